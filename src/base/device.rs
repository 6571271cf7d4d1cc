//! The device that holds memory or runs a call.

use super::{Result, fail};
use std::fmt;

/// Host memory, pageable or pinned. The device numbers are DLPack's.
pub const GF_CPU: i32 = 1;
/// The memory of one CUDA GPU.
pub const GF_CUDA: i32 = 2;
/// DLPack's `kDLCUDAHost`: pinned host memory.
const CUDA_HOST: i32 = 3;
/// DLPack's `kDLCUDAManaged`: unified memory, which is treated as GPU memory.
const CUDA_MANAGED: i32 = 13;

/// The device that holds memory. It has the layout of DLPack's `DLDevice`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct RawDevice {
    /// `GF_CPU` or `GF_CUDA`.
    pub kind: i32,
    /// The GPU's ordinal.
    pub id: i32,
}

/// A validated `RawDevice`. A GPU is identified by its ordinal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Cpu,
    Cuda(u32),
}

impl Device {
    /// Parses "cpu", "cuda" or "cuda:N". For "cuda", `get_current_ordinal` selects the GPU.
    pub fn parse(name: &str, get_current_ordinal: impl FnOnce() -> Result<u32>) -> Result<Self> {
        match (name, name.strip_prefix("cuda:").map(str::parse::<u16>)) {
            ("cpu", _) => Ok(Self::Cpu),
            ("cuda", _) => Ok(Self::Cuda(get_current_ordinal()?)),
            (_, Some(Ok(ordinal))) => Ok(Self::Cuda(ordinal.into())),
            _ => fail!(ValueError, r#"device must be "cpu", "cuda" or "cuda:N", got {name:?}"#),
        }
    }
}

impl TryFrom<RawDevice> for Device {
    type Error = super::Error;

    fn try_from(RawDevice { kind, id }: RawDevice) -> Result<Self> {
        match kind {
            GF_CPU | CUDA_HOST => Ok(Self::Cpu),
            GF_CUDA | CUDA_MANAGED if id >= 0 => Ok(Self::Cuda(id as u32)),
            _ => {
                fail!(ValueError, "device (kind {kind}, id {id}) is neither the CPU nor a CUDA GPU")
            }
        }
    }
}

impl From<Device> for RawDevice {
    fn from(device: Device) -> Self {
        match device {
            Device::Cpu => Self { kind: GF_CPU, id: 0 },
            Device::Cuda(ordinal) => Self { kind: GF_CUDA, id: ordinal as i32 },
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cpu => write!(formatter, "cpu"),
            Self::Cuda(ordinal) => write!(formatter, "cuda:{ordinal}"),
        }
    }
}
