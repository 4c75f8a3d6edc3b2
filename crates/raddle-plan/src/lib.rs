//! Graph simplification and the default schedule rules of raddle.
