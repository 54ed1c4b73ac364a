"""Runs fused graphs tile by tile, as programs for the interpreter of native/fused/."""
