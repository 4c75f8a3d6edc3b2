//! A compiler for tensor and stencil programs.
