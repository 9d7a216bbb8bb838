interop: .interop/differential/.filled

.interop/differential/.filled: tests/interop/differential/packages.py | .interop/.conda .interop/.uv .venv/.dev
	$(BIN)/python $<
	@touch $@
