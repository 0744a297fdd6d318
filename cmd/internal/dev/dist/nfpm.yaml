name: gpuprof
version: ${VERSION}
arch: ${GOARCH}
section: devel
maintainer: The gpuprof authors
license: MIT
description: A training profiler to leave on for every job, with no change to its code.
overrides:
  deb:
    depends: [libc6 (>= 2.28)]
  rpm:
    depends: [glibc >= 2.28]
contents:
  - {src: usr/bin/gpuprof, dst: /usr/bin/gpuprof}
  - {src: usr/share/gpuprof, dst: /usr/share/gpuprof, type: tree}
  - {src: usr/share/gpuprof/slurm/enroot-hook.sh, dst: /etc/enroot/hooks.d/50-gpuprof.sh}
  - {src: usr/share/doc/gpuprof, dst: /usr/share/doc/gpuprof, type: tree}
  - {src: usr/share/man/man1/gpuprof.1, dst: /usr/share/man/man1/gpuprof.1}
  - {src: usr/share/bash-completion/completions/gpuprof, dst: /usr/share/bash-completion/completions/gpuprof}
  - {src: usr/share/fish/vendor_completions.d/gpuprof.fish, dst: /usr/share/fish/vendor_completions.d/gpuprof.fish}
  - {src: usr/share/zsh/site-functions/_gpuprof, dst: /usr/share/zsh/site-functions/_gpuprof, packager: rpm}
  - {src: usr/share/zsh/site-functions/_gpuprof, dst: /usr/share/zsh/vendor-completions/_gpuprof, packager: deb}
