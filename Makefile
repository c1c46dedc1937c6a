# Run as root: sandboxes and the lab are made of namespaces. Each target installs what it lacks.
# ARGS goes to pytest or the benchmark: make test-quick ARGS='-k policy', make bench ARGS='--rounds 3'.

PYTHON ?= python3
BIN := .venv/bin
IN_LAB := PYTHONPATH=tests $(BIN)/python
REQUIREMENTS := $(BIN)/python -c 'import tomllib; file = tomllib.load(open("pyproject.toml", "rb")); \
	print(*file["project"]["dependencies"], *file["build-system"]["requires"], sep="\n")'
export PYTHON
export PATH := $(PATH):/usr/sbin:/sbin

# PROGRAM:PACKAGE
PRODUCT_PROGRAMS := runc:runc crun:crun nft:nftables catatonit:catatonit ip:iproute2 mkfs.ext4:e2fsprogs \
	nsenter:util-linux mount:mount find:findutils /usr/share/doc/busybox-static:busybox-static \
	/etc/ssl/certs/ca-certificates.crt:ca-certificates
DEMO_PROGRAMS := $(PRODUCT_PROGRAMS) curl:curl git:git
TEST_PROGRAMS := $(DEMO_PROGRAMS) git-lfs:git-lfs dig:bind9-dnsutils openssl:openssl /usr/bin/python3:python3 \
	nginx:nginx-light wrk:wrk skopeo:skopeo umoci:umoci docker-registry:docker-registry \
	wget:wget /usr/bin/pip:python3-pip /usr/bin/node:nodejs /usr/bin/npm:npm /usr/bin/javac:default-jdk-headless \
	/usr/bin/go:golang-go /usr/bin/cargo:cargo-web /usr/lib/postgresql/15/bin/postgres:postgresql \
	ssh:openssh-client /usr/sbin/sshd:openssh-server /usr/bin/pytest-3:python3-pytest chromium:chromium runsc:runsc \
	/usr/share/doc/gcc-multilib:gcc-multilib php:php-cli /usr/share/doc/php-xml:php-xml trust:p11-kit \
	strace:strace tmux:tmux
BENCH_PROGRAMS := $(DEMO_PROGRAMS) openssl:openssl nginx:nginx-light wrk:wrk /usr/bin/python3:python3 \
	/usr/lib/squid/security_file_certgen:squid-openssl conntrack:conntrack
COMPILER_PROGRAMS := gcc:gcc /usr/bin/python3-config:python3-dev
VM_PROGRAMS := $(DEMO_PROGRAMS) mmdebstrap:mmdebstrap qemu-system-x86_64:qemu-system-x86
CLUSTER_PROGRAMS := mmdebstrap:mmdebstrap buildah:buildah runsc:runsc iptables:iptables

.PHONY: test test-local test-cluster test-gvisor test-rootless test-quick fuzz lint demo image bench bench-scale bench-start bench-cluster
.PHONY: test-all test-most test-sandboxes test-protocols test-agents bench-growth bench-workspace bench-snapshots bytecode
.PHONY: bench-work bench-fleet test-compiled
.PHONY: test-vm test-vm-boundary test-pythons test-suites
.PHONY: test-cluster-oldest test-cluster-gvisor test-cluster-clients test-cluster-upgrade test-cluster-keys
.PHONY: launcher reference state-fixture bench-inspectors
.PHONY: programs demo-programs bench-programs cluster-programs python wheelhouse clients frameworks projects

# The tests often wait, for pods and timers, so three suites run at a time, the longest first.
SIDE_BY_SIDE := --no-print-directory --jobs 3 --keep-going --output-sync=target
# A suite that waited for one of these would lose its place to a shorter one.
MADE := $(addprefix --assume-old=,python programs cluster-programs bytecode)
PROTOCOL_TESTS := tests/proxy/clients tests/proxy/protocols
SANDBOX_TESTS := tests/drivers tests/workspace
# Those that put a mock in a compiled class's place cannot run on the compiled build.
COMPILED_CORE := tests/net $(wildcard tests/wire/test_http*.py) tests/proxy/test_like_requests.py \
	$(addprefix tests/proxy/protocols/test_,pairings.py http2_streams.py websocket.py)
COMPILED_TESTS := tests/net tests/wire tests/proxy/test_like_requests.py $(PROTOCOL_TESTS) tests/boundary tests/drivers/test_ports.py
BOUNDARY_CORE := $(patsubst %,tests/boundary/test_%.py,lockdown identity names destination address_guard injection \
	trust streams policy_change audit approvals verify)
DRIVERS_CORE := $(patsubst %,tests/drivers/test_%.py,exec launcher lifecycle limits halt copy volumes snapshots)
PRESET_TESTS := tests/agents/test_presets.py

test: CLUSTER_TESTS := $(BOUNDARY_CORE) tests/cluster
test: GVISOR_TESTS := $(BOUNDARY_CORE) tests/gvisor
test: ROOTLESS_TESTS := $(BOUNDARY_CORE) $(DRIVERS_CORE) tests/rootless
test: COMPILED_TESTS := $(COMPILED_CORE)
test: LEFT_OUT := tests/integrations/test_suites.py
test: AGENT_TESTS := -k 'not (opencode or aider)'
test test-all: programs cluster-programs bytecode
	$(MAKE) $(SIDE_BY_SIDE) lint wheelhouse clients frameworks projects build/rootless/.done build/cluster/installed
	$(MAKE) $(SIDE_BY_SIDE) $(MADE) test-cluster test-most test-sandboxes test-protocols test-rootless test-gvisor \
		test-compiled test-agents COMPILED_TESTS='$(COMPILED_TESTS)' \
		CLUSTER_TESTS='$(CLUSTER_TESTS)' GVISOR_TESTS='$(GVISOR_TESTS)' AGENT_TESTS="$(AGENT_TESTS)" \
		ROOTLESS_TESTS='$(ROOTLESS_TESTS)' LEFT_OUT='$(LEFT_OUT)'

# With `lint`, these four are `test-local`.
test-most:
	$(BIN)/pytest $(addprefix --ignore=,$(PROTOCOL_TESTS) $(SANDBOX_TESTS) $(PRESET_TESTS) $(LEFT_OUT)) $(MARKS)

test-sandboxes:
	$(BIN)/pytest -p no:cacheprovider $(SANDBOX_TESTS) $(MARKS)

test-protocols:
	$(BIN)/pytest -p no:cacheprovider $(PROTOCOL_TESTS) $(MARKS)

test-agents: programs bytecode build/agents/.done
	$(BIN)/pytest -p no:cacheprovider $(PRESET_TESTS) $(AGENT_TESTS) $(ARGS)

test-gvisor: programs bytecode projects
	$(BIN)/pytest --variant gvisor -p no:cacheprovider $(GVISOR_TESTS) $(ARGS)

test-rootless: programs bytecode projects build/rootless/.done
	$(BIN)/pytest --variant rootless -p no:cacheprovider $(ROOTLESS_TESTS) $(ARGS)

# Debian's Python, which an ordinary user can read. The tests put the current source before the installed one.
build/rootless/.done: pyproject.toml | .venv/.done
	rm -rf $(@D) && /usr/bin/python3 -m venv --without-pip $(@D)
	umask 022 && CC=false $(BIN)/pip --python $(@D)/bin/python install --quiet .
	@touch $@

# The package alone, as `pip install .` leaves it where there is a C compiler: for our Python, and for Debian's.
build/compiled/.done: FOR := $(BIN)/python
build/compiled-rootless/.done: FOR := /usr/bin/python3
build/compiled/.done build/compiled-rootless/.done: pyproject.toml $(shell find src -type f ! -name '*.pyc') | .venv/.done
	@.ci/install-programs $(COMPILER_PROGRAMS)
	rm -rf $(@D) && mkdir -p build
	umask 022 && $(BIN)/pip --python $(FOR) install --verbose --no-deps --target $(@D) . >$(@D).log 2>&1 \
		&& test -f $(@D)/stockade/compiled__mypyc.*.so || { tail -n 60 $(@D).log; false; }
	@touch $@

test-compiled: programs build/compiled/.done
	PYTHONPATH=$(abspath build/compiled) $(BIN)/pytest -p no:cacheprovider $(or $(ARGS),$(COMPILED_TESTS))

# As `pip install` leaves it. The tests start the command thousands of times.
bytecode: .venv/.done
	@$(BIN)/python -m compileall -q src

test-local: programs bytecode
	$(MAKE) --no-print-directory --jobs 1 lint wheelhouse clients frameworks projects
	$(BIN)/pytest $(ARGS)

# The image is built in the recipe, so that this longest suite keeps its place among the jobs.
test-cluster: programs .venv/.done build/cluster/installed build/oidc/.done
	$(MAKE) --no-print-directory image
	$(BIN)/pytest --variant cluster -p no:cacheprovider $(CLUSTER_TESTS) $(ARGS)

# These five clusters are no part of `make test`.
test-cluster-oldest: TESTS := tests/boundary/test_{lockdown,names,injection,address_guard,verify}.py tests/cluster/test_{pod,admission,control_plane}.py
test-cluster-gvisor: TESTS := tests/cluster/test_gvisor_pod.py
test-cluster-clients: TESTS := $(PROTOCOL_TESTS)
test-cluster-upgrade: TESTS := tests/cluster/test_previous_release.py
test-cluster-keys: TESTS := tests/cluster/test_rotation.py
test-cluster-oldest: build/cluster-oldest/installed
test-cluster-gvisor: build/cluster/installed build/runsc/usr/bin/runsc
test-cluster-clients: build/cluster/installed clients
test-cluster-upgrade: build/cluster/installed build/previous/stockade.tar
test-cluster-keys: build/cluster/installed
$(addprefix test-cluster-,oldest gvisor clients upgrade keys): test-cluster-%: programs .venv/.done image
	bash -c '$(BIN)/pytest --variant cluster --cluster $* -p no:cacheprovider $(TESTS) "$$@"' - $(ARGS)

build/cluster-oldest/installed: | cluster-programs
	K8S=1.30.3 TOOLS_DIR=$(@D) tests/lab/cluster.sh install

build/runsc/usr/bin/runsc:
	tests/lab/fetch-runsc build/runsc

# The last release's chart and image, from the repository's history. It shares the current image's layers.
build/previous/stockade.tar: | image
	rm -rf $(@D) && mkdir -p $(@D)/source && ln -s ../image/layers ../image/run $(@D)
	git archive d0e5ece | tar -x -C $(@D)/source
	$(@D)/source/deploy/image/build $(@D) localhost/stockade:previous >$(@D).log 2>&1 || { tail -n 30 $(@D).log; false; }

# The next four are no part of `make test`.
test-vm: build/vm/disk
	$(BIN)/pytest --variant vm -p no:cacheprovider $(ARGS)

test-vm-boundary: build/vm/disk
	$(IN_LAB) -m vm.boundary $(ARGS)

build/vm/disk: pyproject.toml tests/vm/build-image tests/vm/furnish tests/vm/agent.py | .venv/.done
	@.ci/install-programs $(VM_PROGRAMS)
	rm -rf $(@D)/wheels && mkdir -p $(@D)/wheels
	{ $(REQUIREMENTS); printf '%s\n' pytest pytest-timeout hypothesis uv; } >$(@D)/wheels/requirements.txt
	$(BIN)/pip download --quiet --only-binary :all: --python-version 3.13 --dest $(@D)/wheels -r $(@D)/wheels/requirements.txt
	tests/vm/build-image $(@D) >$(@D).log 2>&1 || { tail -n 30 $(@D).log; false; }

# conda-forge's builds, through micromamba: 3.11 with the lowest dependencies that we declare, and its newest Python.
PYTHONS_TESTS := tests/test_system_names.py tests/boundary tests/server/api tests/workspace/test_files.py

test-pythons: programs build/lowest/.done build/newest/.done
	build/lowest/bin/python -m pytest -p no:cacheprovider $(or $(ARGS),$(PYTHONS_TESTS))
	build/newest/bin/python -m pytest -p no:cacheprovider $(or $(ARGS),$(PYTHONS_TESTS))

build/lowest/.done: WANTED := python=3.11
build/lowest/.done: RESOLUTION := lowest-direct
build/newest/.done: WANTED := python
build/newest/.done: RESOLUTION := highest
build/lowest/.done build/newest/.done: pyproject.toml | build/installers/.done
	rm -rf $(@D) && micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge $(WANTED)
	build/installers/bin/uv pip install --quiet --python $(@D)/bin/python --resolution $(RESOLUTION) --editable '.[cluster]'
	build/installers/bin/uv pip install --quiet --python $(@D)/bin/python pytest pytest-timeout hypothesis jsonschema
	@touch $@

test-suites: demo-programs bytecode build/suites/.done
	@$(IN_LAB) -m suites $(ARGS)

# Two HTTP clients with their own suites, and Autobahn, which needs Python 2.
build/suites/.done: tests/suites/requirements.txt | .venv/.done
	rm -rf $(@D) && $(PYTHON) -m venv --without-pip $(@D)/python3
	$(BIN)/pip --python $(@D)/python3/bin/python install --quiet -r $<
	$(BIN)/pip download --quiet --no-deps --no-binary urllib3,httpx --constraint $< --dest $(@D) urllib3 httpx
	micromamba create --quiet --yes --prefix $(abspath $(@D))/python2 --channel conda-forge python=2.7 pip
	$(@D)/python2/bin/pip install --quiet 'incremental<22' typing
	$(@D)/python2/bin/pip install --quiet autobahntestsuite==25.10.1
	@touch $@

image: build/image/stockade.tar

build/image/stockade.tar: pyproject.toml $(shell find src deploy/image -type f ! -name '*.pyc') | cluster-programs
	@mkdir -p build
	deploy/image/build $(@D) >$(@D).log 2>&1 || { tail -n 30 $(@D).log; false; }

build/cluster/installed: | cluster-programs
	TOOLS_DIR=$(@D) tests/lab/cluster.sh install

test-quick: programs bytecode build/oidc/.done
ifdef ARGS
	$(BIN)/pytest -m 'not slow' $(ARGS)
else
	$(MAKE) $(SIDE_BY_SIDE) test-most test-sandboxes test-protocols MARKS="-m 'not slow'"
endif

# The property tests, with a hundred times the examples and a new seed each time.
fuzz: programs .venv/.done
	$(BIN)/pytest -m hypothesis --hypothesis-profile fuzz --timeout 0 $(ARGS)

lint: .venv/.done
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# docs/reference/ and the list of public names, from the code.
reference: .venv/.done
	PYTHONPATH=tests $(BIN)/python -m reference

# The launcher comes built, so that users need no compiler. This gives the same bytes each time, with Debian 12's gcc.
LAUNCHER := src/stockade/drivers/local/launcher/launcher
launcher:
	gcc -Os -Wall -Wextra -Werror -static -nostdlib -ffreestanding -fno-pie -no-pie -fno-stack-protector -s \
		-fno-asynchronous-unwind-tables -fno-ident -Wl,--build-id=none,-z,noseparate-code,-z,noexecstack \
		-DSOURCE_DIGEST='"$(firstword $(shell sha256sum $(LAUNCHER).c))"' -o $(or $(OUTPUT),$(LAUNCHER)-x86_64) $(LAUNCHER).c

# The state folder that every later version must open.
state-fixture: demo-programs .venv/.done
	@$(IN_LAB) tests/compatibility/make_state.py

demo: demo-programs .venv/.done
	@$(IN_LAB) examples/demo.py

COMPILED := build/compiled/.done build/compiled-rootless/.done build/rootless/.done

bench: bench-programs bytecode .venv-bench/.done $(COMPILED)
	@$(IN_LAB) -m bench $(ARGS)

bench-work: programs bench-programs projects wheelhouse $(COMPILED)
	@$(IN_LAB) -m bench.real_work $(ARGS)

bench-scale: demo-programs .venv/.done
	@$(IN_LAB) -m bench.scale $(ARGS)

bench-start: demo-programs bytecode build/rootless/.done build/srt/.done
	@$(IN_LAB) -m bench.start $(ARGS)

bench-snapshots: demo-programs bytecode build/rootless/.done
	@$(IN_LAB) -m bench.snapshots $(ARGS)

bench-growth: bench-programs bytecode
	@$(IN_LAB) -m bench.growth $(ARGS)

bench-inspectors: bench-programs bytecode build/compiled/.done
	@$(IN_LAB) -m bench.inspectors $(ARGS)

bench-workspace: programs bytecode projects
	@$(IN_LAB) -m bench.workspace $(ARGS)

bench-fleet: programs bench-programs bytecode build/cluster/installed
	@$(IN_LAB) -m bench.fleet $(ARGS)

bench-cluster: programs .venv/.done image build/cluster/installed
	@$(IN_LAB) -m bench.cluster $(ARGS)

build/srt/.done:
	@.ci/install-programs npm:npm bwrap:bubblewrap socat:socat rg:ripgrep
	npm install --silent --ignore-scripts --prefix $(@D) @anthropic-ai/sandbox-runtime@0.0.78
	@touch $@

programs:
	@.ci/install-programs $(TEST_PROGRAMS)

bench-programs:
	@.ci/install-programs $(BENCH_PROGRAMS)

cluster-programs:
	@.ci/install-programs $(CLUSTER_PROGRAMS)

demo-programs:
	@.ci/install-programs $(DEMO_PROGRAMS)

python:
	@.ci/install-programs venv:python3-venv /etc/ssl/certs/ca-certificates.crt:ca-certificates

.venv/.done: pyproject.toml | python
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e '.[dev]'
	@touch $@

.venv-bench/.done: bench/requirements.txt | python
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet -r $<
	@touch $@

# The lab has no uplink, so the install tests take the dependencies and the build backend from here.
wheelhouse: build/wheelhouse/.done build/installers/.done

build/installers/.done: | .venv/.done
	rm -rf $(@D) && $(PYTHON) -m venv --without-pip $(@D)
	$(BIN)/pip --python $(@D)/bin/python install --quiet pipx==1.18.4 uv==0.13.8
	@touch $@

build/wheelhouse/.done: pyproject.toml | .venv/.done
	rm -rf $(@D) && mkdir -p $(@D)
	{ $(REQUIREMENTS); echo pip; } >$(@D)/requirements.txt
	$(BIN)/pip wheel --quiet --wheel-dir $(@D) -r $(@D)/requirements.txt
	@touch $@

# The clients that tests run in a sandbox, for the Python that the host image has.
clients: build/clients/.done build/gh/.done build/oidc/.done

# A certified OpenID Connect provider, for the tests of single sign-on. Later versions need a newer Node than Debian's.
build/oidc/.done: | programs
	rm -rf $(@D) && npm install --silent --ignore-scripts --save-exact --prefix $(@D) oidc-provider@8.8.1
	@touch $@

# GitHub's command. Debian's is too old to send what today's does.
build/gh/.done:
	@command -v micromamba >/dev/null || { echo 'Install micromamba, for the current gh from conda-forge.' >&2; false; }
	rm -rf $(@D) && micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge gh
	@touch $@

build/clients/.done: tests/proxy/clients/requirements.txt | programs .venv/.done
	rm -rf $(@D)
	$(BIN)/pip --python /usr/bin/python3 install --quiet --target $(@D) -r $<
	@touch $@

# What the projects of the workspace's tests install: wheels, and a lock file with npm's cache for it.
projects: build/projects/.done

build/projects/.done: | programs .venv/.done
	rm -rf $(@D) && mkdir -p $(@D)/web && echo '{"name": "web", "type": "module"}' >$(@D)/web/package.json
	$(BIN)/pip --python /usr/bin/python3 download --quiet --dest $(@D)/wheels pytest==8.3.5 setuptools==75.8.2
	cd $(@D)/web && npm install --silent --ignore-scripts --save-exact --omit-lockfile-registry-resolved=false \
		--cache ../npm vite@5.4.19 husky@9.1.7 date-fns@3.6.0
	rm -r $(@D)/web/node_modules && chmod -R a+rX $(@D)
	@touch $@

# The agent frameworks with their own suites, and the coding agents that have presets.
frameworks: build/frameworks/.done build/agents/.done

build/frameworks/.done: tests/integrations/requirements.txt | .venv/.done
	rm -rf $(@D)
	$(BIN)/pip install --quiet --no-deps --no-compile --target $(@D) -r $<
	@touch $@

build/agents/.done: tests/agents/install | programs build/installers/.done
	rm -rf $(@D)
	UV=build/installers/bin/uv $< $(abspath $(@D))
	@touch $@
