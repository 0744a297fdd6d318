# shellcheck shell=bash
# Takes packages from other releases of Debian, without installing them.

# The mirror from which this machine takes its own release, if that is Debian.
debian_mirror() {
	local codename mirror=
	# shellcheck source=/dev/null
	codename=$(. /etc/os-release && [ "$ID" = debian ] && echo "${VERSION_CODENAME:-}") || true
	if [ -n "$codename" ]; then
		# shellcheck disable=SC2016 # apt expands it.
		mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $codename" 'Component: main' | sed -n 1p)
	fi
	echo "${mirror:-http://deb.debian.org/debian}"
}

# open_suite RELEASE MIRROR DIR goes to DIR, and has suite_apt work on that release there. The machine's apt never hears of it.
open_suite() {
	suite_options=(
		-o "Dir::Etc::SourceList=$3/sources.list" -o "Dir::Etc::SourceParts=$3/none"
		-o "Dir::State::Lists=$3/lists" -o "Dir::State::Status=$3/status" -o "Dir::Cache=$3/cache"
		-o APT::Architecture=amd64 -o Acquire::Languages=none -o "APT::Sandbox::User=$(id -un)"
		-o "Dir::Log=$3" -o "Dir::State::extended_states=$3/extended" -o Debug::NoLocking=true -c "$3/apt.conf"
	)
	mkdir -p "$3"/{none,lists/partial,cache/archives/partial} && cd "$3" && touch status || return
	echo '#clear APT::Update::Post-Invoke-Success;' >apt.conf
	echo "deb [arch=amd64 target=Packages signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $2 $1 main" >sources.list
	suite_apt get update -qq
}

# suite_apt get|cache ARGUMENT...
suite_apt() { "apt-$1" "${suite_options[@]}" "${@:2}"; }
