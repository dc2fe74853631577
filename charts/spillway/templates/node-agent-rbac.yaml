{{- if (.Values.nodeAgent).enabled }}
{{- $isOpenShift := .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: spillway-node-agent
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "spillway.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spillway-node-agent
  labels:
    {{- include "spillway.labels" . | nindent 4 }}
rules:
  # It asks only for its node's, but RBAC cannot say so.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  {{- if $isOpenShift }}
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [spillway-node-agent]
    verbs: [use]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: spillway-node-agent
  labels:
    {{- include "spillway.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: spillway-node-agent}
subjects:
  - {kind: ServiceAccount, name: spillway-node-agent, namespace: {{ quote .Release.Namespace }}}
{{- if $isOpenShift }}
---
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: spillway-node-agent
  labels:
    {{- include "spillway.labels" . | nindent 4 }}
allowedCapabilities: [SYS_PTRACE, SYS_ADMIN, NET_ADMIN]
requiredDropCapabilities: [ALL]
allowHostDirVolumePlugin: false
allowHostIPC: false
allowHostNetwork: false
allowHostPID: true
allowHostPorts: false
allowPrivilegeEscalation: false
allowPrivilegedContainer: false
readOnlyRootFilesystem: true
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
seccompProfiles: [runtime/default]
volumes: [configMap, downwardAPI, emptyDir, projected, secret]
{{- end }}
{{- end }}
