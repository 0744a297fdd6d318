#!/usr/bin/env bash
# stage.sh BINARY PREFIX [DESTDIR] lays out an installation. bin/gpuprof, which can run here, writes the man page and completions.
set -euo pipefail
binary=$1 prefix=$2 root=${3:-}$2
share=$root/share

# put MODE PATH takes standard input. A file is replaced and not rewritten, since a job may be running it.
put() {
	install -d "$(dirname "$2")"
	install -m "$1" /dev/stdin "$2"
}

third_party_licences() {
	local module dir file
	while read -r module dir; do
		for file in "$dir"/{LICEN[CS]E,COPYING,NOTICE}*; do
			[ ! -f "$file" ] || printf '== %s: %s\n\n%s\n\n' "$module" "${file##*/}" "$(cat "$file")"
		done
	done < <(echo "go $(go env GOROOT)" && go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/gpuprof | sort -u)
	for file in report/internal/html/libraries/*.LICENSE; do
		printf '== %s\n\n%s\n\n' "${file##*/}" "$(cat "$file")"
	done
}

put 755 "$root/bin/gpuprof" <"$binary"
bin/gpuprof man | put 644 "$share/man/man1/gpuprof.1"
bin/gpuprof completion bash | put 644 "$share/bash-completion/completions/gpuprof"
bin/gpuprof completion zsh | put 644 "$share/zsh/site-functions/_gpuprof"
bin/gpuprof completion fish | put 644 "$share/fish/vendor_completions.d/gpuprof.fish"

for hook in prolog epilog task-prolog mail; do
	text=$(cat "slurm/$hook.sh")
	echo "${text/\/usr\/local\/bin/"$prefix/bin"}" | put 755 "$share/gpuprof/slurm/$hook.sh"
done
put 755 "$share/gpuprof/slurm/enroot-hook.sh" <slurm/enroot-hook.sh
put 644 "$share/gpuprof/slurm/slurm.toml" <slurm/slurm.toml
for job in docs/examples/nomad/*; do
	text=$(cat "$job")
	echo "${text/\/usr\/local\/bin/"$prefix/bin"}" | put 644 "$share/gpuprof/nomad/${job##*/}"
done

find README.md LICENSE bpf/c/LICENSE.GPL-2.0 docs -type f -not -name '*.pyc' | while read -r file; do
	put 644 "$share/doc/gpuprof/$file" <"$file"
done
third_party_licences | put 644 "$share/doc/gpuprof/third-party-licences.txt"
