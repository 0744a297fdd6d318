# shellcheck shell=dash
# Runs the example sidecar beside a Docker task and an exec task, at once, so that each has a neighbour to leave alone.
# Nomad's probes of the world outside are off, and the guest has no network.
systemctl stop slurmd slurmctld
dockerd --storage-driver vfs --bridge none --iptables=false --ip6tables=false --ip-forward=false >/var/log/docker 2>&1 </dev/null &
mkdir -p /image/etc /image/bin /image/lib /image/lib64 /image/usr/lib/x86_64-linux-gnu
cp /usr/bin/busybox /usr/bin/trainer /image/bin
cp /etc/passwd /image/etc
ln -s busybox /image/bin/sh
cp /usr/lib/libtorch_cpu.so /image/lib
cp -L /lib64/ld-linux-x86-64.so.2 /image/lib64
for library in c.so.6 m.so.6 stdc++.so.6 gcc_s.so.1; do cp -L /usr/lib/x86_64-linux-gnu/lib$library /image/usr/lib/x86_64-linux-gnu; done
await 'grep -q "API listen" /var/log/docker'
tar -C /image -c . | docker import - trainer:1

cat >/agent.hcl <<'END'
data_dir = "/var/lib/nomad"
bind_addr = "127.0.0.1"
advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}
disable_update_check = true
disable_anonymous_signature = true
consul {
  address          = "unix:///none.sock"
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
vault { enabled = false }
server {
  enabled             = true
  bootstrap_expect    = 1
  heartbeat_grace     = "10m"
}
client {
  enabled                 = true
  servers                 = ["127.0.0.1:4647"]
  network_interface       = "lo"
  cpu_total_compute       = 4000
  gc_disk_usage_threshold = 99
  chroot_env { "/image" = "/" }
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "raw_exec,exec,docker"
  }
}
plugin "raw_exec" {
  config { enabled = true }
}
plugin "docker" {
  config { endpoint = "unix:///var/run/docker.sock" }
}
END
mkdir /var/lib/nomad
mount -t tmpfs tmpfs /var/lib/nomad # Nomad asks df how much room it has.
nomad agent -config /agent.hcl >/var/log/nomad 2>&1 </dev/null &
await 'grep -q "node registration complete\|error starting agent" /var/log/nomad'
! grep "error starting agent" /var/log/nomad || exit 1

# The task waits until it has been found, since an emulated sidecar starts late.
found='until busybox grep -qs \"processes...[1-9]\" /alloc/data/gpuprof/manifest-*; do busybox sleep 1; done'
for driver in docker exec; do
	image=
	[ $driver = exec ] || image='image = "trainer:1"\nnetwork_mode = "none"'
	sed -e "s/train-with-sidecar/$driver/" -e "1,/raw_exec\"/s/\"raw_exec\"/\"$driver\"/" -e "s/command = var.command\[0\]/&\n$image/" \
		-e 's|"sidecar"\]|"sidecar", "--budget", "100%", "--store", "/var/lib/gpuprof"]|' -e 's/memory = 1024/memory = 128/' /sidecar.hcl >$driver.hcl
	nomad job run -detach -var "command=[\"/bin/sh\", \"-c\", \"$found; /bin/trainer 6000 20\"]" $driver.hcl
done
await 'ls /var/lib/gpuprof/jobs/uid=0/*/*.parquet | wc -l | grep -x 2' || { tail /var/lib/nomad/alloc/*/alloc/logs/*; exit 1; }
for driver in docker exec; do gpuprof report --job $driver --format json >$driver.json; done
cat /var/lib/nomad/alloc/*/alloc/logs/*.std*.0
grep ERROR /var/log/nomad || true
