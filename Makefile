GPUPROF_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/gpuprof
export GPUPROF_CACHE
# go-nvml's bindings call functions that its own header deprecates.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

# With no paths in what it compiles, Go's cache serves every checkout.
export GOFLAGS += -trimpath

PREFIX ?= /usr/local
TARGETS ?= linux/amd64 linux/arm64 darwin/arm64 darwin/amd64 windows/amd64
DIST ?= dist
# A release's tag, or else the commit's date and name.
VERSION ?= $(or $(patsubst v%,%,$(shell git describe --tags --match 'v[0-9]*' 2>/dev/null)),$(shell git log -1 --format=0.0.0-%cd.g%h --date=format:%Y%m%d%H%M 2>/dev/null),0.0.0)

# The latest release, whose Go API must keep working.
RELEASE := e1a3526a97c9410c17ee0148a97b758b554a1e48

SETUP := cmd/internal/dev/setup
INSTALL := $(SETUP)/install.sh
LINTERS := $(GPUPROF_CACHE)/linters/bin
# eBPF needs privilege.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo -E env "PATH=$(PATH)")
TORCH_PYTHON := $(GPUPROF_CACHE)/torch-new/bin/python
export RAPID_SEED ?= 1
# The rest build the product and run jobs, browsers, guests or packagers around it.
UNIT_PACKAGES = $$(go list ./wrap ./... | grep -Ev '/(html/browser|cmd/(gpuprof|internal/dev/(gpucheck|guest|dist|simcard)))$$')

.PHONY: build install dist example unit unit-packages test test-systems race lint portable generate check-generated docs bench traces fixtures gpu-check

build:
	go build -ldflags '-X main.version=$(VERSION)' -o bin/gpuprof ./cmd/gpuprof

install: build
	cmd/internal/dev/dist/stage.sh bin/gpuprof "$$(realpath -ms '$(PREFIX)')" '$(DESTDIR)'

dist: build
	cmd/internal/dev/dist/dist.sh '$(VERSION)' '$(DIST)' $(TARGETS)

example: build
	python=$$($(SETUP)/python.sh) && $(SUDO) bin/gpuprof run -- "$$python" docs/examples/train.py

# Many tests mostly sleep, so more packages run at once than there are cores, and wrap's go first.
# Half of the time is linking, which collecting less garbage shortens.
unit:
	GOGC=400 go test -short -count=1 -vet=off -ldflags=-s -p 4 -parallel 8 -skip ^TestSystems $(TESTFLAGS) $(or $(PACKAGES),$(UNIT_PACKAGES))

unit-packages:
	@printf '%s\n' $(UNIT_PACKAGES)

# A test whose name starts with TestSystems is in the second tier, and any other is in the first.
test test-systems:
	PACKAGES='$(PACKAGES)' $(SETUP)/test.sh $@ $(TESTFLAGS)

race: override TESTFLAGS += -race
race: test

# The reading commands build with no C compiler. Not optimising only saves time.
portable:
	for system in windows/amd64 darwin/arm64; do CGO_ENABLED=0 GOOS=$${system%/*} GOARCH=$${system#*/} go build -gcflags='all=-N -l -dwarf=false' -o /dev/null ./cmd/gpuprof || exit; done

# cgo's output names the checkout that it was made in, and golangci-lint reads the sources there.
# The macro, which nothing uses, keeps Go's cache from serving another checkout's.
lint:
	$(INSTALL) lint
	CGO_CPPFLAGS=-DCHECKOUT=$$(pwd | cksum | cut -d ' ' -f 1) $(LINTERS)/golangci-lint run
	$(SETUP)/api.sh $(RELEASE)
	$(LINTERS)/ruff check .
	$(LINTERS)/ruff format --check .
	$(LINTERS)/mypy --strict --allow-untyped-calls --native-parser --python-version 3.13 --cache-dir $(GPUPROF_CACHE)/mypy --python-executable $(TORCH_PYTHON) $$(git ls-files '*.py' ':!*/testdata/*')
	$(LINTERS)/biome lint --error-on-warnings $$(git ls-files '*.js' '*.css' ':!*.min.*')
	$(LINTERS)/shellcheck -x .ci/run $$(git ls-files '*.sh')

bench: build
	$(INSTALL) bench
	go build -o bin/bench ./cmd/internal/dev/bench
	$(SUDO) bin/bench -gpuprof bin/gpuprof -python $(TORCH_PYTHON) -card $(GPUPROF_CACHE)/simcard \
		-py-spy $(GPUPROF_CACHE)/rivals/bin/py-spy -duckdb $(GPUPROF_CACHE)/tools/bin/duckdb $(BENCHFLAGS)

# Imports each of a directory's traces, and replays it through the probes.
traces:
	GPUPROF_TEST_TRACES=$(abspath $(or $(TRACES),$(error name a directory, as in make traces TRACES=DIR))) \
		PACKAGES=./cmd/gpuprof $(SETUP)/test.sh test -v -run TestRealTraces

# A machine with a GPU may have no Go, and then uses the bin/gpuprof that it was given.
gpu-check: $(if $(shell command -v go),build)
	$(or $(PYTHON),python3) cmd/internal/dev/gpucheck/gpucheck.py $(CHECKFLAGS)

# Records jobs for the tests to replay, and keeps those that give their right answers. CASES narrows it.
fixtures: build
	$(INSTALL) test
	cd $(GPUPROF_CACHE) && GPUPROF_TEST_TORCH=$$PWD/torch-new GPUPROF_TEST_OLDEST_TORCH=$$PWD/torch-oldest \
		GPUPROF_TEST_FRAMEWORKS=$$PWD/frameworks GPUPROF_TEST_JAX=$$PWD/jax GPUPROF_TEST_CARD=$$PWD/simcard \
		$(SUDO) $(TORCH_PYTHON) -B $(CURDIR)/cmd/internal/dev/cases/record.py $(CASES)
	go test -count=1 ./cmd/internal/dev/cases

generate:
	$(INSTALL) generate
	go generate ./...

# Writes the manual's lists of columns, keys and flags from the code.
docs:
	go run ./cmd/internal/dev/manual
	go test -count=1 ./cmd/gpuprof -run TestTheListOfCommandsIsCurrent -update

check-generated: generate
	git diff --exit-code --stat -- 'bpf/*_bpfel.*' '*.inc' 'wrap/preload/*.so'
