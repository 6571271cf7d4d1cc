//! Keeps memory alive for as long as a captured CUDA graph can be replayed.

use super::driver::call_checked;
use super::stream::Stream;
use crate::base::sync::Mutex;
use crate::base::{ProcessLocal, Result};
use cudarc::driver::sys::{
    CUstreamCaptureStatus, CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC,
    CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE,
};
use std::ffi::c_void;
use std::mem;
use std::ptr::null_mut;

/// A value that owns memory which a graph's kernels access.
pub type GraphResource = Box<dyn Send>;

/// The driver's destructor callback must not call CUDA, so it only moves a resource here.
static RELEASED_RESOURCES: ProcessLocal<Mutex<Vec<GraphResource>>> = ProcessLocal::new();

unsafe extern "C" fn release_resource(resource: *mut c_void) {
    // SAFETY: `attach_to_captured_graph` boxed this pointer, and the driver calls this once.
    let resource = unsafe { Box::from_raw(resource.cast::<GraphResource>()) };
    RELEASED_RESOURCES.get().lock().push(*resource);
}

/// Transfers `resource` to the graph that `stream` is capturing. It is released once that graph and
/// its instantiations are destroyed and have finished. After a failure, it is leaked.
pub fn attach_to_captured_graph(stream: Stream, resource: GraphResource) -> Result {
    let resource = Box::into_raw(Box::new(resource)).cast();
    let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    let (mut graph, mut object) = (null_mut(), null_mut());
    let flags = CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
    // SAFETY: the stream is live, the output pointers are valid or optional, and `release_resource`
    // takes the pointer that is passed with it.
    unsafe {
        call_checked!(cuUserObjectCreate(&mut object, resource, Some(release_resource), 1, flags))?;
        call_checked!(cuStreamGetCaptureInfo_v2(
            stream.as_raw(),
            &mut status,
            null_mut(),
            &mut graph,
            null_mut(),
            null_mut()
        ))?;
        call_checked!(cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE as u32))
    }
}

/// Drops the resources of the graphs that have been destroyed.
pub fn drop_released_graph_resources() {
    // They are dropped outside the lock: a deleter may call the library.
    let resources = mem::take(&mut *RELEASED_RESOURCES.get().lock());
    drop(resources);
}
