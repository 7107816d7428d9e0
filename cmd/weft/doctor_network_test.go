package main

import (
	"os"
	"testing"

	"github.com/weft/weft/tests/jobtest"
)

func TestDoctorFindsFaultsOfTheNetwork(t *testing.T) {
	const twoNICsOnOneSubnet = `PATH=$PATH:/usr/sbin:/sbin
		ip link set lo up; ip link add nic0 type veth peer name nic1
		for n in 0 1; do ip address add 198.18.0.1$n/24 dev nic$n; ip link set nic$n addrgenmode none up; done
		until [ "$(ip link | grep -c 'state UP')" = 2 ]; do sleep 0.1; done
		exec "$0" doctor`
	for setting, want := range map[string]string{
		"WEFT_RAILS=":                 "make them one device with WEFT_RAILS=nic0,nic1",
		"WEFT_RAILS=nic0,nic1":        "arp_ignore=1",
		"NCCL_SOCKET_FAMILY=AF_INET6": "nic0 lacks an IPv6 address",
	} {
		jobtest.StartCommand(t, []string{roleVariable + "=host", "NCCL_NET_PLUGIN=none", setting},
			"unshare", "--map-root-user", "--net", "sh", "-ec", twoNICsOnOneSubnet, os.Args[0]).Await(want)
	}
}
