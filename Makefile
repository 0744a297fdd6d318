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

INSTALL := cmd/internal/dev/setup/install.sh
LINTERS := $(GPUPROF_CACHE)/linters/bin
# eBPF needs privilege. Some tests build programs, so root needs Go on its PATH and a cache of its own.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo -E env "PATH=$(PATH)" "GOCACHE=$(GPUPROF_CACHE)/root-go-build" "GOFLAGS=$(GOFLAGS) -buildvcs=false")

export GPUPROF_TEST_TORCH := $(GPUPROF_CACHE)/torch-new
export GPUPROF_TEST_OLDEST_TORCH := $(GPUPROF_CACHE)/torch-oldest
export GPUPROF_TEST_FRAMEWORKS := $(GPUPROF_CACHE)/frameworks
export GPUPROF_TEST_JAX := $(GPUPROF_CACHE)/jax
export GPUPROF_TEST_CONTAINERS := $(GPUPROF_CACHE)/containers
export GPUPROF_TEST_NOMAD := $(GPUPROF_CACHE)/nomad
export GPUPROF_TEST_TOOLS := $(GPUPROF_CACHE)/tools
export GPUPROF_TEST_NVIDIA := $(GPUPROF_CACHE)/nv
export GPUPROF_TEST_KERNELS := $(GPUPROF_CACHE)/kernels
export RAPID_SEED ?= 1

.PHONY: build install dist example test race lint portable generate check-generated bench gpu-check

build:
	go build -ldflags '-X main.version=$(VERSION)' -o bin/gpuprof ./cmd/gpuprof

install: build
	cmd/internal/dev/dist/stage.sh bin/gpuprof "$$(realpath -ms '$(PREFIX)')" '$(DESTDIR)'

dist: build
	cmd/internal/dev/dist/dist.sh '$(VERSION)' '$(DIST)' $(TARGETS)

example: build
	python=$$(cmd/internal/dev/setup/python.sh) && $(SUDO) bin/gpuprof run -- "$$python" docs/examples/train.py

GO_TEST = go test -count=1 -vet=off -timeout 20m $(if $(SUDO),-exec '$(SUDO)') $(TESTFLAGS)
# These time real jobs, and so run one package at a time.
TIMED := bpf cmd/gpuprof cmd/internal/dev/gpucheck cmd/internal/dev/guest tracer/internal/gpu tracer/internal/host/procs tracer/internal/tree wrap

test:
	$(INSTALL) test
ifdef PACKAGES
	$(GO_TEST) -p 1 $(PACKAGES)
else
	$(GO_TEST) -p 1 $(addprefix ./,$(TIMED)); timed=$$?; \
	$(GO_TEST) -p 2 $$(go list ./... | grep -vxF $(addprefix -e github.com/gpuprof/gpuprof/,$(TIMED))) && exit $$timed
endif

race: override TESTFLAGS += -race
race: test

# The reading commands build with no C compiler. Not optimising only saves time.
portable:
	for system in windows/amd64 darwin/arm64; do CGO_ENABLED=0 GOOS=$${system%/*} GOARCH=$${system#*/} go build -gcflags='all=-N -l -dwarf=false' -o /dev/null ./cmd/gpuprof || exit; done

lint:
	$(INSTALL) lint
	$(LINTERS)/golangci-lint run
	$(LINTERS)/ruff check .
	$(LINTERS)/ruff format --check .
	$(LINTERS)/mypy --strict --allow-untyped-calls --native-parser --python-version 3.13 --cache-dir $(GPUPROF_CACHE)/mypy --python-executable $(GPUPROF_TEST_TORCH)/bin/python $$(git ls-files '*.py' ':!*/testdata/*')
	$(LINTERS)/biome lint --error-on-warnings $$(git ls-files '*.js' '*.css')
	$(LINTERS)/shellcheck -x .ci/run $$(git ls-files '*.sh')

bench: build
	$(INSTALL) bench
	go build -o bin/bench ./cmd/internal/dev/bench
	$(SUDO) bin/bench -gpuprof bin/gpuprof -python $(GPUPROF_TEST_TORCH)/bin/python -py-spy $(GPUPROF_CACHE)/rivals/bin/py-spy -duckdb $(GPUPROF_TEST_TOOLS)/bin/duckdb $(BENCHFLAGS)

# A machine with a GPU may have no Go, and then uses the bin/gpuprof that it was given.
gpu-check: $(if $(shell command -v go),build)
	$(or $(PYTHON),python3) cmd/internal/dev/gpucheck/gpucheck.py $(CHECKFLAGS)

generate:
	$(INSTALL) generate
	go generate ./...

check-generated: generate
	git diff --exit-code --stat -- 'bpf/*_bpfel.*' '*.inc'
