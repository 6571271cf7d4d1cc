//! Converts an edge list (COO) to CSC with a stable sort by destination.

mod convert;
mod cpu;
mod cuda;
mod params;
