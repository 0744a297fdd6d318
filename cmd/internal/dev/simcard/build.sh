#!/usr/bin/env bash
# build.sh library NAME FILE [FLAG...]   builds libcuda, libnccl or libnvidia-ml as FILE, with only gcc and g++.
# build.sh card ENV OUT                  builds the whole card in OUT, and points the conda environment ENV at it.
#
# What is compiled is kept in the cache under a hash of the sources. Several of these can run at once.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
cache=${GPUPROF_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/gpuprof}
version=$(cd "$here" && cat build.sh with-card include/* lib*/* | sha256sum | cut -c 1-16)
# Root's builds are kept apart, since `make test` runs tests through sudo in the user's own cache.
built=$cache/simcard-builds-$(id -u)/$version

declare -A sonames=(
	[libcuda]=libcuda.so.1 [libnccl]=libnccl.so.2 [libnvidia-ml]=libnvidia-ml.so.1
	[libcudart]=libcudart.so.12 [libcublas]=libcublas.so.12 [libcublasLt]=libcublasLt.so.12
	[libcudnn]=libcudnn.so.9 [libcupti]=libcupti.so.12
)
flags=(-O1 -Wall -Werror -fPIC -pthread -I "$here/include")

# once FILE COMMAND... makes a file in the cache unless it is there. The command gets the path as its last word.
once() {
	local file=$1
	shift
	[ ! -e "$file" ] || return 0
	mkdir -p "$built"
	(
		flock 9
		[ ! -e "$file" ] || exit 0
		"$@" "$file.new"
		mv "$file.new" "$file"
	) 9>"$file.lock"
}

# compile NAME FLAG... compiles a library's C++ as one file, which reads the standard headers only once.
compile() {
	local name=$1
	shift
	printf '#include "%s"\n' "$here/$name"/*.cc | g++ -std=c++20 "${flags[@]}" -fvisibility=hidden -c -x c++ - "$@"
}

# link NAME FILE INPUT... includes the C++ library, since a conda environment needs a newer one than the system's.
link() {
	local name=$1 file=$2
	shift 2
	g++ "${flags[@]}" -shared -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL -Wl,--as-needed \
		-Wl,-soname,"${sonames[$name]}" -o "$file" "$@"
}

# build NAME FLAG... FILE
build() {
	local name=$1 file=${*: -1} extra=("${@:2:$#-2}")
	case $name in
	libcuda)
		once "$built/libcuda.o" compile libcuda -o
		link libcuda "$file" "$built/libcuda.o" -x c "$here/libcuda/entries.c" -x none "${extra[@]}"
		;;
	libnccl)
		once "$built/libnccl.o" compile libnccl -o
		once "$built/libcuda" build libcuda
		link libnccl "$file" "$built/libnccl.o" "$built/libcuda" "${extra[@]}"
		;;
	libnvidia-ml)
		local inputs=("$here"/libnvidia-ml/*.c)
		if [[ ${extra[*]} != *-D* ]]; then # Otherwise the flags are for the compiler.
			once "$built/libnvidia-ml.o" gcc "${flags[@]}" -r "${inputs[@]}" -o
			inputs=("$built/libnvidia-ml.o")
		fi
		gcc "${flags[@]}" -shared -Wl,-soname,"${sonames[$name]}" -o "$file" "${inputs[@]}" "${extra[@]}"
		;;
	esac
}

library() {
	local name=$1 file=$2
	shift 2
	if [ $# -gt 0 ]; then
		build "$name" "$@" "$file"
	else
		once "$built/$name" build "$name"
		cp "$built/$name" "$file"
	fi
}

# stubs STATUS LIBRARY writes assembly in which each of NVIDIA's functions returns a status, unless the card defines it.
stubs() {
	printf '.section .note.GNU-stack, ""\n.text\nstub: movl $%d, %%eax\nret\n.type stub, @function\n' "$1"
	nm -D --defined-only "$2" |
		awk '$2 ~ /[TW]/ && $3 ~ /^(__)?cu/ { sub(/@.*/, "", $3); print ".weak " $3 "\n.set " $3 ", stub" }'
}

# above_the_driver NAME ENV DIR builds a library that needs NVIDIA's headers, and the list of its real functions.
above_the_driver() {
	local name=$1 env=$2 dir=$3 soname=${sonames[$1]} real status=0
	[ "$name" != libcupti ] || status=27 # CUPTI_ERROR_NOT_SUPPORTED
	real=$(find "$env/lib" "$env/targets/x86_64-linux/lib" -maxdepth 1 -type f -name "$name.so.*" -print -quit)
	stubs $status "$real" >"$dir/stubs.s"
	echo "$soname { global: cu*; __cu*; simcard*; local: *; };" >"$dir/versions"
	compile "$name" -isystem "$env/targets/x86_64-linux/include" -o "$dir/code.o"
	link "$name" "$dir/$soname" "$dir/code.o" "$dir/stubs.s" "$dir/libcuda.so.1" \
		-Wl,--version-script,"$dir/versions"
	rm "$dir"/{stubs.s,versions,code.o}
}

# point LINK FILE makes a relative link, so that a test can mount the cache elsewhere.
point() { [ "$1" -ef "$2" ] || ln -sfT "$(realpath --relative-to "$(dirname "$1")" "$2")" "$1"; }

# Files are replaced whole, so that a job that is running keeps the old ones.
card() {
	local env out name replaced=(libcudart libcublas libcublasLt libcudnn libcupti)
	env=$(realpath "$1") out=$(realpath -m "$2")
	mkdir -p "$out"
	exec 8>"$out/.lock"
	flock 8
	if [ "$(cat "$out/.made-from" 2>/dev/null)" != "$version" ]; then
		echo "Building the simulated card in $out" >&2
		mkdir -p "$out/.new"
		for name in libcuda libnccl libnvidia-ml; do library $name "$out/.new/${sonames[$name]}"; done
		for name in "${replaced[@]}"; do above_the_driver "$name" "$env" "$out/.new"; done
		cp "$here/with-card" "$out/.new"
		mv "$out"/.new/* "$out"
		echo "$version" >"$out/.made-from"
	fi
	# PyTorch looks beside itself before it looks on LD_LIBRARY_PATH.
	for name in libnccl "${replaced[@]}"; do point "$env/lib/${sonames[$name]}" "$out/${sonames[$name]}"; done
	point "$out/python" "$env/bin/python"
}

case ${1:-} in
library | card) "$@" ;;
*) sed -n '2,3s/^# /usage: /p' "$0" >&2 && exit 2 ;;
esac
