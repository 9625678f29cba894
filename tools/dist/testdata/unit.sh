# Runs the unit under this machine's systemd, in the lab's guest. Its argument is a checkout with bin/ipvs-proxy.
set -eu
PATH=/usr/local/bin:/usr/sbin:/usr/bin
if [ "$(ls /sys/class/net)" != lo ] || [ -e /proc/net/ip_vs ]; then
	echo "this wants a fresh guest, with no network and no IPVS loaded"
	exit 1
fi

log=/run/proxy.log
trap 'cat $log /run/systemd.log' EXIT
expect() {
	what=$1
	shift
	deadline=$(($(date +%s) + 45))
	until "$@" >/dev/null 2>&1; do
		[ "$(date +%s)" -lt $deadline ] || { echo "FAIL: $what"; "$@"; exit 1; }
		sleep 0.5
	done
	echo "ok: $what"
}
is() { [ "$(cat "$1")" = "$2" ]; }
# systemd believes only a client that it can see.
node() { nsenter --target "$(tr -d ' ' <"/proc/$systemd/task/$systemd/children")" --pid --mount "$@"; }
unit_has() { [ "$(node systemctl show --value -p "$2" "$1")" = "$3" ]; }
serves_with() { grep -E "^TCP +0A60000A:0050 $1" /proc/net/ip_vs; }
configure() {
	cat >/etc/ipvs-proxy/new <<END
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: ipvs
bindAddress: 192.0.2.1
clusterCIDR: 10.244.0.0/16
conntrack: {min: 2000000}
ipvs: {scheduler: $1}
END
	chown nobody /etc/ipvs-proxy/new
	chmod 600 /etc/ipvs-proxy/new
	mv /etc/ipvs-proxy/new /etc/ipvs-proxy/config.yaml
}

# The node has a firewall in the legacy backend, which the proxy must open under /run/xtables.lock.
ip link set lo up
ip address add 192.0.2.1/32 dev lo
iptables-legacy -P FORWARD DROP
mount -t cgroup2 cgroup2 /sys/fs/cgroup

# systemd knows only these units, so it starts nothing of the host's.
units=/run/units
mkdir -p $units/ipvs-proxy.service.d /etc/ipvs-proxy/manifests
for target in default sysinit basic network-online; do
	printf '[Unit]\nDefaultDependencies=no\n' >$units/$target.target
done
printf '[Service]\nExecStart=/bin/sleep infinity\nStandardOutput=null\n' >$units/kube-proxy.service
printf '[Service]\nStandardOutput=append:%s\n' $log >$units/ipvs-proxy.service.d/log.conf
cp "$1/deploy/systemd/ipvs-proxy.service" $units
cp "$1/bin/ipvs-proxy" /usr/local/bin

configure rr
echo 'IPVS_PROXY_ARGS="--config=/etc/ipvs-proxy/config.yaml --manifests=/etc/ipvs-proxy/manifests --outlier-detection --direct-forwarding=gue"' >/etc/default/ipvs-proxy
cat >/etc/ipvs-proxy/manifests/web.yaml <<END
apiVersion: v1
kind: Service
metadata: {name: web, annotations: {ipvs-proxy/forwarding: direct}}
spec: {type: LoadBalancer, clusterIP: 10.96.0.10, externalIPs: [198.51.100.1], ports: [{port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: local}
spec: {type: LoadBalancer, clusterIP: 10.96.0.11, ports: [{port: 80}], externalTrafficPolicy: Local, healthCheckNodePort: 81}
END

container=lab SYSTEMD_UNIT_PATH=$units SYSTEMD_GENERATOR_PATH=/nonexistent \
	unshare --pid --fork --kill-child --mount-proc /lib/systemd/systemd --system >/run/systemd.log 2>&1 &
systemd=$!
expect "kube-proxy starts" node systemctl start kube-proxy

node systemctl start ipvs-proxy
expect "ipvs-proxy stops kube-proxy" unit_has kube-proxy ActiveState inactive
expect "it gets IPVS loaded, and serves" serves_with rr
expect "it gets the tunnel's driver loaded" test -e /sys/module/ipip
expect "it gets fou loaded, and takes its port" sh -c 'ip fou show | grep "port 6080"'
expect "it writes a sysctl" is /proc/sys/net/ipv4/vs/conntrack 1
expect "it grows the conntrack table" is /proc/sys/net/netfilter/nf_conntrack_max 2000000
expect "it opens the legacy FORWARD chain" sh -c 'iptables-legacy -S FORWARD | grep -e "^-A"'
expect "it listens on a low port" sh -c 'ss -Hltn sport = 81 | grep 81'
expect "it serves the dump's socket" sh -c 'find /run/ipvs-proxy -type s | grep .'
expect "only root may enter its folder" test "$(stat -c %U:%a /run/ipvs-proxy)" = root:700
expect "a bare check finds it and passes" node ipvs-proxy check
expect "a bare dump finds the Service" node ipvs-proxy ipvsctl-dump default/web
expect "it has not been restarted" unit_has ipvs-proxy NRestarts 0

configure lc
expect "an edit of the configuration takes effect" serves_with lc
expect "by one restart" unit_has ipvs-proxy NRestarts 1
expect "it was denied nothing" sh -c "! grep -Ei 'permi|read-only|not supported' $log"

node systemctl start kube-proxy
expect "kube-proxy stops ipvs-proxy" unit_has ipvs-proxy ActiveState inactive
expect "the kernel keeps the Service" serves_with lc

echo 'IPVS_PROXY_ARGS=--no-such-flag' >/etc/default/ipvs-proxy
node systemctl start ipvs-proxy
expect "a start that fails is repeated past systemd's usual limit" sh -c "[ \$(grep -c no-such-flag $log) -gt 6 ]"
trap - EXIT
kill -KILL $systemd
