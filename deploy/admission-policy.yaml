# Refuses a Service whose ipvs-proxy/ annotations the proxy would ignore, at "kubectl apply".
# It is optional, and needs Kubernetes 1.30. After an upgrade that adds an annotation, apply it again.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ipvs-proxy-annotations
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [services]}
  matchConditions:
  - name: has-our-annotations
    expression: has(object.metadata.annotations) && object.metadata.annotations.exists(key, key.startsWith('ipvs-proxy/'))
  variables:
  - name: all
    expression: object.metadata.annotations
  # Only what this request changes, so that an old mistake blocks no controller's update.
  - name: changed
    expression: >-
      variables.all.filter(key, key.startsWith('ipvs-proxy/') &&
        (oldObject == null || oldObject.metadata.?annotations[?key] != optional.of(variables.all[key])))
  - name: unknown
    expression: >-
      variables.changed.filter(key, !(key.substring(11) in [
        'scheduler', 'scheduler-flags', 'weights', 'slow-start', 'drain-timeout', 'outlier-detection', 'forwarding', 'endpoint-metrics',
        'port-ranges', 'udp-per-packet', 'source-ranges', 'node-selector', 'ping']))
  - name: badDurations
    expression: >-
      ['ipvs-proxy/slow-start', 'ipvs-proxy/drain-timeout'].filter(key, key in variables.changed && ![variables.all[key].trim()].all(text,
        text.matches(r'^[-+]?(0|((\d+\.?\d*|\.\d+)(ns|us|µs|μs|ms|s|m|h))+)$') && duration(text) >= duration('0s') && duration(text) <= duration('24h')))
  - name: badBooleans
    expression: >-
      ['ipvs-proxy/outlier-detection', 'ipvs-proxy/endpoint-metrics'].filter(key, key in variables.changed &&
        !variables.all[key].trim().matches('^(1|t|T|true|True|TRUE|0|f|F|false|False|FALSE)$'))
  - name: rules
    expression: >-
      'ipvs-proxy/weights' in variables.changed ?
        variables.all['ipvs-proxy/weights'].replace('\n', ',').split(',').map(rule, rule.trim()).filter(rule, rule != '') : []
  - name: badRules
    expression: >-
      variables.rules.filter(rule, !(
        rule.contains('=') && rule.split('=', 2)[1].trim().matches(r'^(0*(\d{1,4}|10000)|\d{1,3}(\.\d\d?)? *%)$') &&
        [rule.split('=')[0].trim()].all(selector, selector in ['*', 'same-node', 'same-zone'] ||
          selector.contains(':') && selector.split(':')[0].trim() in ['pod', 'node', 'zone'] && [selector.split(':', 2)[1].trim()].all(name,
            name.matches(r'^[^?\[\]\\ ]+$') && size(bytes(name)) <= 253 && size(name.split('*')) <= 5))))
  validations:
  - expression: size(variables.unknown) == 0
    messageExpression: >-
      variables.unknown[0] + ' is not known: the annotations are scheduler, scheduler-flags, weights, slow-start, drain-timeout, outlier-detection, forwarding and endpoint-metrics'
  - expression: >-
      !('ipvs-proxy/scheduler' in variables.changed) || variables.all['ipvs-proxy/scheduler'].trim() in [
        'dh', 'fo', 'lblc', 'lblcr', 'lc', 'mh', 'nq', 'ovf', 'rr', 'sed', 'sh', 'twos', 'wlc', 'wrr']
    message: ipvs-proxy/scheduler is not one of dh, fo, lblc, lblcr, lc, mh, nq, ovf, rr, sed, sh, twos, wlc, wrr
  - expression: >-
      !('ipvs-proxy/scheduler-flags' in variables.changed) || variables.all['ipvs-proxy/scheduler-flags'].replace('\n', ',').split(',').all(flag,
        flag.trim().matches('^([ms]h-(fallback|port)|flag-[123])?$'))
    message: ipvs-proxy/scheduler-flags is not a list of mh-fallback, mh-port, sh-fallback, sh-port, flag-1, flag-2 and flag-3
  - expression: size(variables.rules) <= 64
    message: ipvs-proxy/weights has more than 64 rules
  - expression: size(variables.badRules) == 0
    message: ipvs-proxy/weights has a rule that is not valid
    messageExpression: >-
      'ipvs-proxy/weights has the rule "' + variables.badRules[0] + '", which is not pod:NAME, node:NAME, zone:NAME, same-node, same-zone or *, ' +
      'then "=" and a weight up to 10000 or a percentage; a name may have four stars, and no other wildcard'
  - expression: >-
      size(variables.badRules) > 0 ||
        variables.rules.filter(rule, rule.endsWith('%')).map(rule, int(100.0 * double(rule.split('=')[1].replace('%', '').trim()) + 0.5)).sum() <= 10000
    message: ipvs-proxy/weights has percentages that add up to more than 100%
  - expression: size(variables.badDurations) == 0
    messageExpression: variables.badDurations[0] + ' is not a duration from 0s to 24h, such as 90s'
  - expression: size(variables.badBooleans) == 0
    messageExpression: variables.badBooleans[0] + ' is not "true" or "false"'
  - expression: >-
      !('ipvs-proxy/forwarding' in variables.changed) || variables.all['ipvs-proxy/forwarding'].trim() in ['direct', 'nat']
    message: ipvs-proxy/forwarding is not "direct" or "nat"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ipvs-proxy-annotations
spec:
  policyName: ipvs-proxy-annotations
  validationActions: [Deny]
