"""Loads the nftables table into the pods of one node, so that they need no privilege of their own."""
