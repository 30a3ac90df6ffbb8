# Builds the real Jaeger and OpenTelemetry Collector that the interop tests run.
#
#   make -C tests/interop/tools [BIN=dir] [jaeger|otelcol]
#
# Each program is rebuilt only when the checksum of its inputs differs from the
# stamp beside it. Modification times won't do: every fresh clone has new ones.

BIN ?= $(HOME)/.cache/tracekeep/bin
GO ?= go

# Not every shell expands the tilde in BIN=~/dir, and go runs in another folder.
out := $(patsubst ~/%,$(HOME)/%,$(BIN))
build := -mod=readonly -buildvcs=false -ldflags='-s -w'

jaeger: package := github.com/jaegertracing/jaeger/cmd/jaeger
otelcol: package := .

.PHONY: all jaeger otelcol
all: jaeger otelcol

jaeger otelcol:
	@set -e; \
	mkdir -p "$(out)"; \
	program="$$(cd "$(out)" && pwd)/$@"; \
	sum=$$(cat Makefile $(sort $(wildcard $@/go.mod $@/go.sum $@/*.go)) | cksum); \
	if [ -x "$$program" ] && [ "$$sum" = "$$(cat "$$program.stamp" 2>/dev/null)" ]; then \
		echo "$$program is up to date"; \
	else \
		echo "building $$program"; \
		rm -f "$$program.stamp"; \
		CGO_ENABLED=0 GOWORK=off $(GO) -C $@ build $(build) -o "$$program" $(package); \
		echo "$$sum" > "$$program.stamp"; \
	fi
