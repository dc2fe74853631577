{{- if (.Values.nodeAgent).enabled }}
{{- /* Values that an older release stored have none of the agent's. */}}
{{- $resources := dig "resources" (dict "requests" (dict "cpu" "10m" "memory" "32Mi") "limits" (dict "memory" "128Mi")) .Values.nodeAgent }}
{{- $priority := dig "priorityClassName" "system-node-critical" .Values.nodeAgent }}
{{- $hasAppArmorField := semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- /* The DaemonSet would be accepted and make no pod, and every new injected pod would wait. */}}
{{- $level := dig "metadata" "labels" "pod-security.kubernetes.io/enforce" "privileged" (lookup "v1" "Namespace" "" .Release.Namespace) }}
{{- if ne $level "privileged" }}
{{- fail (printf "the node agent cannot run at the %s Pod Security level: kubectl label --overwrite namespace %s pod-security.kubernetes.io/enforce=privileged" $level .Release.Namespace) }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: spillway-node-agent
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "spillway.labels" . | nindent 4 }}
spec:
  # Two agents on a node do no harm, so the old one stays until the new one is ready.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels:
      {{- include "spillway.selector" "node-agent" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "spillway.selector" "node-agent" | nindent 8 }}
        spillway.dev/inject: disabled
      {{- if not $hasAppArmorField }}
      annotations:
        container.apparmor.security.beta.kubernetes.io/node-agent: unconfined
      {{- end }}
    spec:
      serviceAccountName: spillway-node-agent
      enableServiceLinks: false
      # To see which processes wait for rules. It mounts nothing of the node's.
      hostPID: true
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      {{- with .Values.nodeAgent.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      {{- with $priority }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- include "spillway.pullSecrets" . | nindent 6 }}
      containers:
        - name: node-agent
          image: {{ include "spillway.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [python, -m, controlplane.node_agent]
          env:
            - name: SPILLWAY_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          # A file, so that a privileged process need listen on no port.
          startupProbe:
            exec: {command: [test, -e, /var/run/spillway/ready]}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            exec: {command: [test, -e, /var/run/spillway/ready]}
            periodSeconds: 30
            timeoutSeconds: 5
          resources: {{ toJson $resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # Any other user would lose the capabilities.
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # To open a pod's network namespace, to enter it, and to load the rules there.
              add: [SYS_PTRACE, SYS_ADMIN, NET_ADMIN]
            seccompProfile: {type: RuntimeDefault}
            # The default profiles hide the namespaces of other processes.
            seLinuxOptions: {type: spc_t, level: s0}
            {{- if $hasAppArmorField }}
            appArmorProfile: {type: Unconfined}
            {{- end }}
          volumeMounts:
            - {name: state, mountPath: /var/run/spillway}
      volumes:
        - name: state
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
{{- if hasPrefix "system-" $priority }}
---
# GKE admits pods of this class only to a namespace that has a quota for it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: spillway-node-agent
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "spillway.labels" . | nindent 4 }}
spec:
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote $priority }}]}
{{- end }}
{{- end }}
