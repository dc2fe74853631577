"""The steps from one issuer to the next, on a clock that the tests hold."""

from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from controlplane.certs.issuer import LEAF_LIFETIME, Issuer
from controlplane.certs.rotation import ROTATE_AFTER, Rotation
from tests.controlplane.certs.authorities import Authority

NOW = datetime.now(UTC)
MINUTE = timedelta(minutes=1)


def roots(rotation):
    return set(x509.load_pem_x509_certificates(rotation.trust.roots.encode()))


def theirs(root, **options):
    return Issuer.decode(Authority("mesh", root, **options).files(), "theirs")


@pytest.fixture
def staged():
    return Rotation.begin(Issuer.generate(NOW), NOW).move_to(Issuer.generate(NOW), NOW)


def test_a_root_is_trusted_before_it_signs_and_until_all_have_left_it(staged):
    old, new = staged.issuer, staged.successor
    assert roots(staged) == {old.root, new.root}
    assert staged.advance(NOW + 600 * MINUTE, all_trust=False, all_renewed=True) is staged

    signing = staged.advance(NOW, all_trust=True, all_renewed=True)
    assert (
        signing.issuer is new and signing.trust.roots == staged.trust.roots and signing.epoch > staged.epoch
    )
    assert signing.advance(NOW + LEAF_LIFETIME, all_trust=True, all_renewed=False) is signing

    leaving = signing.advance(NOW, all_trust=True, all_renewed=True)
    assert old.root in roots(leaving)  # for handshakes that are under way
    done = leaving.advance(NOW + MINUTE, all_trust=True, all_renewed=True)
    assert roots(done) == {new.root} and done.epoch == signing.epoch


def test_a_sidecar_that_never_answers_is_waited_for_only_while_its_certificate_could_be_valid(staged):
    assert staged.advance(NOW + LEAF_LIFETIME, False, False) is staged
    later = NOW + LEAF_LIFETIME + 15 * MINUTE
    signing = staged.advance(later, False, False)
    assert signing.issuer is staged.successor and len(roots(signing)) == 2
    assert len(roots(signing.advance(later + LEAF_LIFETIME + 15 * MINUTE, False, False))) == 1


def test_our_root_is_replaced_by_itself_and_only_once():
    rotation = Rotation.begin(Issuer.generate(NOW), NOW)
    assert rotation.own_issuer(NOW + ROTATE_AFTER - 60 * MINUTE) is rotation.issuer
    due = NOW + ROTATE_AFTER
    rotation = rotation.move_to(rotation.own_issuer(due), due)
    assert (
        rotation.successor and rotation.move_to(rotation.own_issuer(due + MINUTE), due + MINUTE) is rotation
    )


def test_an_issuer_under_the_same_root_signs_at_once():
    root = Authority("root")
    before, renewed = Rotation.begin(theirs(root), NOW), theirs(root)
    after = before.move_to(renewed, NOW)
    assert after.issuer is renewed and after.trust.roots == before.trust.roots and after.epoch > before.epoch


def test_a_root_that_the_user_adds_beside_the_old_is_waited_for_like_any_other():
    files, other = Authority("first").files(), Authority("second").files()
    rotation = Rotation.begin(first := Issuer.decode(files, "theirs"), NOW)
    for signer in (files, other):
        both = Issuer.decode(signer | {"ca.crt": files["ca.crt"] + other["ca.crt"]}, "theirs")
        rotation = rotation.move_to(both, NOW)
        assert (rotation.issuer, rotation.successor) == (first, both)


def test_a_change_of_mind_withdraws_the_root_that_never_signed(staged):
    assert roots(staged.move_to(staged.issuer, NOW)) == {staged.issuer.root}


def test_an_issuer_that_is_about_to_expire_hands_over_without_waiting_and_an_expired_successor_never_signs():
    short, long = theirs(Authority("a"), days=0.1), theirs(Authority("b"))
    rotation = Rotation.begin(short, NOW).move_to(long, NOW)
    assert rotation.advance(short.expires - 5 * MINUTE, False, False).issuer is long
    rotation = Rotation.begin(long, NOW).move_to(short, NOW).advance(short.expires, True, True)
    assert rotation.issuer is long and roots(rotation) == {long.root}


def test_revoking_leaves_no_earlier_root(staged):
    fresh = Issuer.generate(NOW)
    busy = staged.advance(NOW, True, False).move_to(Issuer.generate(NOW), NOW)
    assert len(roots(busy)) == 3 and roots(busy.revoke(fresh, NOW)) == {fresh.root}


def test_every_step_survives_the_secret(staged):
    busy = staged.advance(NOW, True, False).move_to(theirs(Authority("root")), NOW)
    read = Rotation.decode(busy.encode())
    assert (read.trust, read.old_roots, read.successor_since) == (busy.trust, busy.old_roots, NOW)
    assert read.issuer.is_same(busy.issuer) and read.successor.is_same(busy.successor)
