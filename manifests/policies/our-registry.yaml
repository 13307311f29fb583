# Images come from our registry, which the ConfigMap names. Deployments are checked as well as pods,
# so that `apply` itself fails. It holds in the namespaces that are labelled `images: checked`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: our-registry
  namespace: default
data:
  # The slash keeps registry.example.com.elsewhere.example out.
  prefix: registry.example.com/
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: our-registry
spec:
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints:
    resourceRules:
      - apiGroups: ["", apps]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, deployments]
  variables:
    - name: pod
      expression: "object.kind == 'Pod' ? object.spec : object.spec.template.spec"
    - name: foreign
      expression: >-
        (variables.pod.containers + variables.pod.?initContainers.orValue([]))
        .map(c, c.image).filter(image, !image.startsWith(params.data.prefix))
  validations:
    - expression: variables.foreign.size() == 0
      messageExpression: "variables.foreign.join(', ') + ' must come from ' + params.data.prefix"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: our-registry
spec:
  policyName: our-registry
  validationActions: [Deny]
  paramRef: {name: our-registry, namespace: default, parameterNotFoundAction: Deny}
  matchResources:
    namespaceSelector:
      matchLabels: {images: checked}
