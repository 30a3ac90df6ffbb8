# Builds or fetches the real programs that the interop tests run: Jaeger and an OpenTelemetry
# Collector (with Go), a Kafka broker (with Maven) and the Node SDK (with npm).
#
#   make -C tests/interop/tools [BIN=dir] [jaeger|otelcol|kafka|node]
#
# Each program is rebuilt only when the checksum of its inputs differs from the
# stamp beside it. Modification times won't do: every fresh clone has new ones.

BIN ?= $(HOME)/.cache/tracekeep/bin
GO ?= go
MVN ?= mvn
NPM ?= npm

# Not every shell expands the tilde in BIN=~/dir, and go runs in another folder.
out := $(patsubst ~/%,$(HOME)/%,$(BIN))
build := -mod=readonly -buildvcs=false -ldflags='-s -w'
go_build = CGO_ENABLED=0 GOWORK=off $(GO) -C $@ build $(build) -o "$$program"

jaeger: make_it = $(go_build) github.com/jaegertracing/jaeger/cmd/jaeger
otelcol: make_it = $(go_build) .
kafka: make_it = rm -rf "$$program"; \
	$(MVN) -B -q -f kafka/pom.xml dependency:copy-dependencies -DoutputDirectory="$$program"
node: make_it = mkdir -p "$$program"; cp node/package*.json "$$program"; \
	$(NPM) ci --prefix "$$program" --ignore-scripts --no-audit --no-fund

.PHONY: all jaeger otelcol kafka node
all: jaeger otelcol kafka node

jaeger otelcol kafka node:
	@set -e; \
	mkdir -p "$(out)"; \
	program="$$(cd "$(out)" && pwd)/$@"; \
	sum=$$(cat Makefile $(sort $(wildcard $@/go.* $@/*.go $@/pom.xml $@/package*.json)) | cksum); \
	if [ -x "$$program" ] && [ "$$sum" = "$$(cat "$$program.stamp" 2>/dev/null)" ]; then \
		echo "$$program is up to date"; \
	else \
		echo "building $$program"; \
		rm -f "$$program.stamp"; \
		$(make_it); \
		echo "$$sum" > "$$program.stamp"; \
	fi
