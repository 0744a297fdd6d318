#!/usr/bin/env bash
# nomad.sh up NOMAD | down: a private Nomad of one node. nomad.sh cli ARGUMENT... talks to it.
# By default Nomad probes cloud metadata addresses, Consul, Vault, Docker's socket and an update
# server. This one has all that turned off, and a network namespace with nothing but loopback.
set -eu
# shellcheck source=cmd/internal/dev/cluster/lib.sh
. "$(dirname "$0")/lib.sh"

configure() {
	cat >"$DIR/agent.hcl" <<-END
		data_dir = "$DIR/data"
		bind_addr = "127.0.0.1"
		advertise {
		  http = "127.0.0.1"
		  rpc  = "127.0.0.1"
		  serf = "127.0.0.1"
		}
		disable_update_check = true
		disable_anonymous_signature = true
		consul {
		  address          = "unix://$DIR/none.sock"
		  auto_advertise   = false
		  server_auto_join = false
		  client_auto_join = false
		}
		vault { enabled = false }
		server {
		  enabled          = true
		  bootstrap_expect = 1
		}
		client {
		  enabled                 = true
		  servers                 = ["127.0.0.1:4647"]
		  network_interface       = "lo"
		  cpu_total_compute       = 4000
		  gc_disk_usage_threshold = 99
		  options = {
		    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
		    "driver.allowlist"     = "raw_exec"
		  }
		}
		plugin "raw_exec" {
		  config { enabled = true }
		}
		plugin "docker" {
		  config { endpoint = "unix://$DIR/none.sock" }
		}
	END
}

case $1 in
up)
	make_users
	configure
	ln -s "$2" "$DIR/nomad"
	start agent -mnuC agent
	await 'the node to register' grep -q 'node registration complete' "$DIR/agent.out"
	;;
agent)
	become_host n1
	mount_cgroups "$CGROUPS"
	# A cgroup that hands on its controllers may hold no process itself.
	if [ "$CGROUPS" = v2 ]; then
		mkdir /sys/fs/cgroup/agent
		echo $$ >/sys/fs/cgroup/agent/cgroup.procs
	fi
	echo $$ >"$DIR/agent.pid"
	exec "$DIR/nomad" agent -config "$DIR/agent.hcl"
	;;
cli) exec nsenter -t "$(<"$DIR/agent.pid")" -n env -i NOMAD_CLI_SHOW_HINTS=0 "$DIR/nomad" "${@:2}" ;;
down) stop_cluster ;;
esac
