# make           build target/release/libserialock.so
# make run       run Redis with the module loaded (PORT=6379)
# make check     the formatting, the unit tests and the quick suites, on a debug build
# make test      run every test (REDIS_SERVER=redis-server, ONLY=, TEST_JOBS)
# make test-all  the same on Redis 7.0, 7.4 and 8.8 and on Valkey 9
# make bench     time every command beside its alternatives (ONLY=, ROWS=, QUICK=1, CHART=)
# make chaos     crashes and failovers under load (CHAOS_SEED, CHAOS_FAULTS, CHAOS_NUMBERS, CHAOS_DEPLOYMENTS)
# make upgrade   a rolling upgrade from 0.2.0, built from git's history
# make stress    a million random commands (STRESS_SEED, STRESS_COMMANDS)
# make soak      check that memory stays flat (SOAK_SECONDS=1200)
# make valgrind  the waiting and ledger paths under memcheck
# make fuzz      fuzz every parser, payload and message (ONLY=, FUZZ_SECONDS=600 each, FUZZ_SEED, FUZZ_JOBS)
# make alerts    try monitoring/ on the real redis_exporter and Prometheus
# make lint      check formatting, lints and types in every language
# make install   install the module (PREFIX=/usr, DESTDIR=)
# make package   build a .deb and a tarball in dist/
# make package-test  install that .deb in a Debian container, and run it (as root)
# make image-test    build the Dockerfile with buildah, and run it (as root)

PORT ?= 6379
# Not /usr/local: Debian's redis-server service loads code from /usr/lib only.
PREFIX ?= /usr

MODULE := target/release/libserialock.so
MODULE_DIR = $(DESTDIR)$(PREFIX)/lib/redis/modules
DOC_DIR = $(DESTDIR)$(PREFIX)/share/doc/serialock

PYTHON_PACKAGES := .tools/python/.installed
NODE_PACKAGES := node_modules/.package-lock.json
NODE_CLIENT := clients/node/dist/index.js
CRON_ORACLE := .tools/cron-oracle/.built
STARTER := .tools/starter/.installed
SPRING_TESTS := .tools/spring-tests/3.5.16/.built .tools/spring-tests/4.2.1/.built
SPRING_SHOP := examples/spring-shop/target/spring-shop.jar
SPRING_BENCH := .tools/spring-bench/.built
JAVA_LINT := .tools/java-lint/.installed
MONITORING := .tools/monitoring/usr/bin/promtool
CARGO_FUZZ := .tools/cargo/bin/cargo-fuzz
PREVIOUS_RELEASE := .tools/0.2.0/target/release/libserialock.so
DEBIAN_ROOT := .tools/debian/trixie
OTHER_SERVERS := \
	.tools/redis-7.4/bin/redis-server \
	.tools/redis-8.8/bin/redis-server \
	.tools/valkey-9/bin/valkey-server

# Empty if PostgreSQL is installed.
POSTGRES_NEED = $(if $(wildcard /usr/lib/postgresql/*/bin/initdb)$(shell command -v initdb),,postgresql)

TEST_NEEDS = redis-server redis-cli tzdata libfaketime strace openssl git $(POSTGRES_NEED)
QUICK_SUITES := lib serial cache job notify manual stored times
# Parts of the names of the tests in those suites that take many seconds.
SLOW_TESTS := simulation accepted_replacement plain_number_is_never busy_keys every_day_in_range 64_mb

# Every pom.xml makes the compiler's lints errors.
MAVEN = MAVEN_OPTS="-XX:TieredStopAtLevel=1 $$MAVEN_OPTS" mvn --batch-mode --quiet --file $<

# Two runs of apt-get cannot overlap, and cargo uses every core by itself.
.NOTPARALLEL:
.PHONY: build run check test test-all test-builds test-binaries test-tools bench fuzz lint install \
	uninstall package clean package-test image-test alerts chaos upgrade stress soak valgrind

build: $(MODULE)

# A file target, so that `sudo make install` after `make` needs no cargo.
# The rlib is only for the fuzz targets. A few comparisons are faster than a jump table's indirect branch.
$(MODULE): Cargo.toml Cargo.lock .cargo/config.toml $(shell find src)
	@scripts/require cargo cc
	@scripts/require libclang
	cargo rustc --lib --crate-type cdylib --release --locked --target-dir target -- -C jump-tables=no
	@touch $@

run: $(MODULE)
	@scripts/require redis-server redis-cli tzdata
	@scripts/run '$(PORT)'

# The release build takes too long for each edit.
check:
	@scripts/require cargo cc libclang redis-server redis-cli tzdata libfaketime strace
	cargo fmt --check
	cargo build --workspace --lib $(patsubst %,--test %,$(filter-out lib,$(QUICK_SUITES)))
	SERIALOCK_MODULE=target/debug/libserialock.so scripts/test $(QUICK_SUITES) -- \
		$(SLOW_TESTS:%=--skip %)

test: test-builds
	scripts/test $(ONLY)

test-all: test-builds $(OTHER_SERVERS)
	@set -e; for server in redis-server $(abspath $(OTHER_SERVERS)); do \
		"$$server" --version; \
		REDIS_SERVER="$$server" scripts/test $(ONLY); \
	done

# Each of the three leaves a core idle for long periods. They end before any test starts, because a
# compiler would starve the tests' servers. Once the needs are met, only `test-tools` can run apt-get.
test-builds:
	@scripts/require cargo cc
	@scripts/require libclang $(TEST_NEEDS)
	echo build test-binaries test-tools | xargs -n 1 -P 3 $(MAKE) --no-print-directory

test-binaries:
	cargo test --workspace --no-run --locked

test-tools: $(PYTHON_PACKAGES) $(NODE_CLIENT) $(CRON_ORACLE) $(SPRING_TESTS) $(SPRING_SHOP)
	@scripts/require $(TEST_NEEDS)

# Only the sections `durable` and `documents` need PostgreSQL, only `spring` needs Java, and
# only `packages` needs Python and Node.js.
bench: $(MODULE) $(if $(filter spring,$(or $(ONLY),spring)),$(SPRING_BENCH)) \
		$(if $(filter packages,$(or $(ONLY),packages)),$(PYTHON_PACKAGES) $(NODE_CLIENT))
	@scripts/require redis-server $(if $(filter durable documents,$(or $(ONLY),durable)),$(POSTGRES_NEED))
	@cargo run --quiet --package bench --profile bench-run -- $(ONLY) \
		$(if $(ROWS),--rows '$(ROWS)') $(if $(QUICK),--quick) $(if $(CHART),--chart '$(CHART)')

chaos: $(MODULE)
	@scripts/require redis-server openssl ip
	cargo test --test chaos -- --ignored --nocapture --test-threads 1
	cargo test --test replication -- --ignored --nocapture on_default_timings

upgrade: $(MODULE) $(PREVIOUS_RELEASE)
	@scripts/require redis-server
	SERIALOCK_RELEASED='$(abspath $(PREVIOUS_RELEASE))' cargo test --test replication -- --ignored upgrade::

stress: $(MODULE)
	@scripts/require redis-server libfaketime
	cargo test --test stress -- --ignored --nocapture random::

soak: $(MODULE)
	@scripts/require redis-server
	cargo test --test stress -- --ignored --nocapture soak::

valgrind: $(MODULE)
	@scripts/require redis-server valgrind
	cargo test --test stress -- --ignored --nocapture memcheck::

alerts: $(MODULE) $(MONITORING)
	@scripts/require redis-server
	PATH='$(abspath $(dir $(MONITORING)))':"$$PATH" cargo test --test server -- --ignored alerts::

fuzz: $(MODULE)
	@scripts/require redis-server libfaketime g++
	@command -v cargo-fuzz >/dev/null || $(MAKE) --no-print-directory $(CARGO_FUZZ)
	scripts/fuzz $(ONLY)

lint: $(PYTHON_PACKAGES) $(NODE_CLIENT) $(CRON_ORACLE) $(SPRING_TESTS) $(SPRING_SHOP) \
		$(SPRING_BENCH) $(JAVA_LINT)
	@scripts/require cargo cc g++ git shellcheck luacheck
	@scripts/require libclang
	scripts/lint

# Redis refuses a module that is not executable. `install` replaces the file
# instead of writing into it, so a server that has the old one loaded is safe.
install: $(MODULE)
	install -D -m 755 -t '$(MODULE_DIR)' $(MODULE)
	install -D -m 644 -t '$(DOC_DIR)' LICENSE $(wildcard *.md)
	install -D -m 644 -t '$(DOC_DIR)/docs' docs/*.*
	install -D -m 644 -t '$(DOC_DIR)/monitoring' monitoring/*
	install -m 644 -t '$(DOC_DIR)' redis.conf.example
	@echo 'Add to redis.conf: loadmodule $(PREFIX)/lib/redis/modules/libserialock.so'

uninstall:
	rm -rf '$(MODULE_DIR)/libserialock.so' '$(DOC_DIR)'

package: $(MODULE)
	@scripts/require dpkg-dev
	scripts/package

package-test: package $(DEBIAN_ROOT)
	@scripts/require buildah redis-cli
	scripts/container-test package $(DEBIAN_ROOT)

image-test: $(DEBIAN_ROOT)
	@scripts/require cargo buildah redis-cli
	scripts/container-test image $(DEBIAN_ROOT)

# data/ stays: it holds the ledger.
clean:
	rm -rf target fuzz/target dist .tools node_modules clients/node/dist \
		clients/java/target examples/spring-shop/target

$(PYTHON_PACKAGES): clients/python/pyproject.toml requirements-dev.txt
	@scripts/require python
	@echo 'Installing the Python package, pytest and the linters in $(@D)'
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -r requirements-dev.txt
	@touch $@

$(NODE_PACKAGES): package-lock.json
	@scripts/require npm
	@echo 'Installing node-redis, ioredis and the JavaScript linters in $(@D)'
	npm ci --no-audit --no-fund --ignore-scripts --loglevel error

$(NODE_CLIENT): $(NODE_PACKAGES) clients/node/tsconfig.json $(wildcard clients/node/src/*)
	@rm -rf $(@D)
	npm run --silent --workspace clients/node build

$(CRON_ORACLE): tests/cron_oracle/pom.xml $(shell find tests/cron_oracle/java)
	@scripts/require jdk maven
	@echo 'Installing Spring and Quartz in $(@D)'
	@rm -rf $(@D)
	$(MAVEN) compile dependency:copy-dependencies
	@touch $@

$(STARTER): clients/java/pom.xml $(shell find clients/java/src)
	@scripts/require jdk maven
	@echo "Installing the Spring Boot starter in Maven's local repository"
	@rm -rf clients/java/target
	$(MAVEN) install
	@mkdir -p $(@D) && touch $@

$(SPRING_TESTS): tests/clients/java/pom.xml $(shell find tests/clients/java -type f) $(STARTER)
	@rm -rf $(@D)
	$(MAVEN) -Dboot.version=$(notdir $(@D)) compile dependency:copy-dependencies
	@touch $@

$(SPRING_SHOP): examples/spring-shop/pom.xml $(shell find examples/spring-shop/src) $(STARTER)
	@rm -rf $(@D)
	$(MAVEN) package

$(SPRING_BENCH): bench/java/pom.xml $(shell find bench/java/src) $(STARTER)
	@rm -rf $(@D)
	$(MAVEN) compile dependency:copy-dependencies
	@touch $@

$(JAVA_LINT): scripts/java-lint/pom.xml
	@scripts/require jdk maven
	@echo 'Installing google-java-format, Checkstyle and ktlint in $(@D)'
	@rm -rf $(@D)
	$(MAVEN) validate dependency:copy-dependencies
	@touch $@

$(PREVIOUS_RELEASE):
	@scripts/require git
	mkdir -p .tools/0.2.0
	git archive 417f2f5 | tar -x -C .tools/0.2.0
	$(MAKE) -C .tools/0.2.0

# Unpacked, since installing these packages would start their services.
$(MONITORING):
	@scripts/require package-lists
	@echo 'Unpacking Prometheus and redis_exporter in .tools/monitoring'
	mkdir -p .tools/monitoring
	cd .tools/monitoring && apt-get download -qq prometheus prometheus-redis-exporter \
		$$(apt-cache pkgnames promtool) && for deb in *.deb; do dpkg-deb -x "$$deb" . && rm "$$deb"; done

$(DEBIAN_ROOT):
	@scripts/require debootstrap
	@echo 'Installing Debian $(@F) in $@'
	@rm -rf $@.partial && mkdir -p $(@D)
	debootstrap --variant=minbase $(@F) $@.partial >/dev/null
	@mv $@.partial $@

$(CARGO_FUZZ):
	@echo 'Installing cargo-fuzz in $(@D)'
	cargo install --quiet --locked --root $(@D:/bin=) cargo-fuzz

# .tools/redis-7.4/bin/redis-server comes from conda-forge's redis-server=7.4.
$(OTHER_SERVERS): prefix_directory = $(@D:/bin=)
$(OTHER_SERVERS):
	@scripts/require micromamba
	@echo 'Installing $(notdir $(prefix_directory)) from conda-forge in $(prefix_directory)'
	micromamba create --yes --quiet --prefix '$(abspath $(prefix_directory))' \
		--override-channels --channel conda-forge '$(@F)=$(lastword $(subst -, ,$(prefix_directory)))'
