#!/usr/bin/env bash
# Builds the library for each architecture. It is committed, so that building gpuprof needs only Go and gcc.
set -euo pipefail
cd "$(dirname "$0")"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# build GOARCH TARGET FLAG...
build() {
	local link=(clang-14 --target="$2" -fuse-ld=lld-14 -shared -nostdlib)
	# Against an empty C library it gets no symbol versions, and so loads beside any glibc, and musl.
	"${link[@]}" -Wl,-soname,libc.so.6 -x c /dev/null -o "$scratch/libc.so"
	"${link[@]}" "${@:3}" -std=gnu11 -Os -Wall -Werror -fPIC -fvisibility=hidden -fno-builtin -fno-plt -fno-ident \
		-fno-math-errno -fno-optimize-sibling-calls -fno-delete-null-pointer-checks \
		-Wl,-Bsymbolic,-z,now,-z,noexecstack,--build-id=none,--hash-style=both \
		c/*.c "$scratch/libc.so" -o "$scratch/hook.so"
	llvm-strip-14 --remove-section .comment "$scratch/hook.so"
	install -m 644 "$scratch/hook.so" "library_$1.so"
}

build amd64 x86_64-linux-gnu
build arm64 aarch64-linux-gnu -mno-outline-atomics -nostdlibinc -isystem /usr/aarch64-linux-gnu/include
