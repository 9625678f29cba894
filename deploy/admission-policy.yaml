# Refuses a Service whose ipvs-proxy/ annotations the proxy finds not valid, at "kubectl apply".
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
        'port-ranges', 'udp-per-packet', 'source-ranges', 'node-selector', 'ping', 'offload']))
  - name: badDurations
    expression: >-
      ['ipvs-proxy/slow-start', 'ipvs-proxy/drain-timeout'].filter(key, key in variables.changed && ![variables.all[key].trim()].all(text,
        text.matches(r'^[-+]?(0|((\d+\.?\d*|\.\d+)(ns|us|µs|μs|ms|s|m|h))+)$') && duration(text) >= duration('0s') && duration(text) <= duration('24h')))
  - name: badBooleans
    expression: >-
      ['ipvs-proxy/outlier-detection', 'ipvs-proxy/endpoint-metrics', 'ipvs-proxy/udp-per-packet', 'ipvs-proxy/ping', 'ipvs-proxy/offload'].filter(key, key in variables.changed &&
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
          selector.matches(r'^service\s*:\s*[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$') ||
          selector.contains(':') && selector.split(':')[0].trim() in ['pod', 'node', 'zone'] && [selector.split(':', 2)[1].trim()].all(name,
            name.matches(r'^[^?\[\]\\ ]+$') && size(bytes(name)) <= 253 && size(name.split('*')) <= 5))))
  - name: portRanges
    expression: >-
      'ipvs-proxy/port-ranges' in variables.changed ?
        variables.all['ipvs-proxy/port-ranges'].replace('\n', ',').split(',').map(entry, entry.trim()).filter(entry, entry != '') : []
  - name: badPortRanges
    expression: >-
      size(variables.portRanges) > 64 ? [] : variables.portRanges.filter(entry, !(
        entry.lowerAscii().matches(r'^(tcp|udp|sctp) */ *0*\d{1,5}( *- *0*\d{1,5})?$') &&
        [entry.findAll(r'\d+').map(port, int(port))].all(ports, ports[0] >= 1 && ports.isSorted() && ports.max() <= 65535)))
  - name: sourceRanges
    expression: >-
      'ipvs-proxy/source-ranges' in variables.changed ?
        variables.all['ipvs-proxy/source-ranges'].replace('\n', ',').split(',').map(entry, entry.trim()).filter(entry, entry != '') : []
  # Kubernetes 1.30 does not let a new policy call isCIDR, which also rejects leading zeros and IPv4-mapped ranges.
  # An IPv6 address has eight groups, or fewer and one "::". An IPv4 address at its end counts as two groups.
  - name: badSourceRanges
    expression: >-
      size(variables.sourceRanges) > 1000 ? [] : variables.sourceRanges.filter(entry, !(entry.contains(':') ?
        entry.matches(r'(?i)^(::)?(0*[\da-f]{1,4}::?)*(0*[\da-f]{1,4}|(0*(1?\d?\d|2[0-4]\d|25[0-5])\.){3}0*(1?\d?\d|2[0-4]\d|25[0-5]))?/0*(\d?\d|1[01]\d|12[0-8])$') &&
          !entry.matches('[^:]:/|::.*::') &&
          [size(entry.split('/')[0].findAll('[^:]+')) + (entry.contains('.') ? 1 : 0)].all(groups, entry.contains('::') ? groups < 8 : groups == 8) :
        entry.matches(r'^(0*(1?\d?\d|2[0-4]\d|25[0-5])\.){3}0*(1?\d?\d|2[0-4]\d|25[0-5])/0*([12]?\d|3[0-2])$')))
  # The grammar of a label selector, as a regular expression. It is built in three steps.
  - name: selectorWord
    expression: >-
      r'([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)'
  - name: selectorKey
    expression: >-
      r'([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?' + variables.selectorWord
  - name: selectorRequirement
    expression: >-
      r'\s*(!\s*KEY|KEY(\s*(=|==|!=)\s*WORD?|\s*[<>]\s*\d{1,18}|\s+(in|notin)\s*\(\s*WORD?\s*(,\s*WORD?\s*)*\))?)\s*'
        .replace('KEY', variables.selectorKey).replace('WORD', variables.selectorWord)
  validations:
  - expression: size(variables.unknown) == 0
    messageExpression: >-
      variables.unknown[0] + ' is not known: the annotations are scheduler, scheduler-flags, weights, slow-start, drain-timeout, outlier-detection, forwarding, ' +
      'endpoint-metrics, port-ranges, udp-per-packet, source-ranges, node-selector, ping and offload'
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
      'ipvs-proxy/weights has the rule "' + variables.badRules[0] + '", which is not pod:NAME, node:NAME, zone:NAME, service:NAME, same-node, same-zone or *, ' +
      'then "=" and a weight up to 10000 or a percentage; the name of a pod, node or zone may have four stars, and no other wildcard'
  - expression: >-
      size(variables.badRules) > 0 ||
        variables.rules.filter(rule, rule.endsWith('%')).map(rule, int(100.0 * double(rule.split('=')[1].replace('%', '').trim()) + 0.5)).sum() <= 10000
    message: ipvs-proxy/weights has percentages that add up to more than 100%
  - expression: >-
      size(variables.badRules) > 0 || !variables.rules.exists(rule, rule.split('=')[0].split(':').map(part, part.trim()) == ['service', string(object.metadata.name)])
    message: ipvs-proxy/weights names this Service itself; name another Service, or write * for all endpoints
  - expression: size(variables.portRanges) <= 64
    message: ipvs-proxy/port-ranges has more than 64 ranges
  - expression: size(variables.badPortRanges) == 0
    message: ipvs-proxy/port-ranges has a range that is not valid
    messageExpression: >-
      'ipvs-proxy/port-ranges has the range "' + variables.badPortRanges[0] + '", which is not one such as udp/10000-20000 or tcp/5060: ' +
      'first tcp, udp or sctp, then ports from 1 to 65535, the lower one first'
  - expression: >-
      !('ipvs-proxy/source-ranges' in variables.changed) || size(variables.sourceRanges) > 0
    message: ipvs-proxy/source-ranges lists no range, which would close the Service to all outside clients
  - expression: size(variables.sourceRanges) <= 1000
    message: ipvs-proxy/source-ranges has more than 1000 ranges
  - expression: size(variables.badSourceRanges) == 0
    message: ipvs-proxy/source-ranges has an entry that is not a CIDR
    messageExpression: >-
      'ipvs-proxy/source-ranges has the entry "' + variables.badSourceRanges[0] + '", which is not a CIDR such as 192.0.2.0/24 or 192.0.2.1/32'
  - expression: >-
      !('ipvs-proxy/node-selector' in variables.changed) || [variables.all['ipvs-proxy/node-selector'].trim()].all(text,
        size(bytes(text)) <= 4096 && !text.matches('[-a-z0-9.]{254}') &&
        text.matches('^' + variables.selectorRequirement + '(,' + variables.selectorRequirement + ')*$'))
    message: ipvs-proxy/node-selector is not a label selector of up to 4096 bytes, such as "edge=yes" or "pool in (a, b), !spot"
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
