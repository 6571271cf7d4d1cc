//! A breadth-first search of the Python heap for the arrays in given memory.
//!
//! It follows the references that the garbage collector follows, and those that NumPy arrays hold.
//! It runs no Python code and keeps the GIL, so no object is freed or changed meanwhile.

use super::ffi::{RawObject, TraverseFunction, call_python, get_api};
use super::numpy::{ArrayFields, NumpyApi};
use super::object::{OwnedObject, PyObject};
use foldhash::{HashMap, HashSet};
use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::{mem, ptr};

/// `Py_tp_traverse`.
const TRAVERSE_SLOT: c_int = 71;
/// One object may use this fraction of a search's visits, so that a long list hides no other object.
const MAX_OBJECT_SHARE: usize = 8;

pub struct HeapQuery<'a> {
    /// The memory in which an array must start to be reported.
    pub address_ranges: Vec<Range<usize>>,
    /// A tuple of the other classes whose instances are reported.
    pub reported_classes: &'a PyObject,
    /// A tuple of the classes whose instances are not searched.
    pub skipped_classes: &'a PyObject,
    /// Limits the references that are followed. A search with a limit also skips the dicts of
    /// functions, since a library's globals lead to the whole heap.
    pub max_visit_count: Option<usize>,
}

/// How the search treats the instances of a class.
#[derive(Clone, Copy)]
struct ClassTraits {
    is_array: bool,
    is_reported: bool,
    traverse: Option<TraverseFunction>,
}

struct HeapSearch<'a> {
    query: HeapQuery<'a>,
    numpy: &'a NumpyApi,
    traits_by_class: HashMap<RawObject, ClassTraits>,
    visited: HashSet<RawObject>,
    queue: VecDeque<(&'a PyObject, ClassTraits)>,
    matches: Vec<&'a PyObject>,
    visit_count: usize,
    /// The `visit_count` at which the traversal of the current object stops.
    object_visit_limit: usize,
    skips_dicts: bool,
}

impl<'a> HeapSearch<'a> {
    fn get_class_traits(&mut self, class: &PyObject) -> ClassTraits {
        *self.traits_by_class.entry(class.as_ptr()).or_insert_with(|| {
            let is_in =
                |classes: &PyObject| classes.iter_tuple().any(|base| class.is_subclass_of(base));
            // SAFETY: `class` is a type, and the slot holds a `traverseproc` or NULL.
            let traverse = unsafe {
                let slot = call_python!(PyType_GetSlot(class.as_ptr(), TRAVERSE_SLOT));
                mem::transmute::<*mut c_void, Option<TraverseFunction>>(slot)
            };
            ClassTraits {
                is_array: self.numpy.is_array_subclass(class),
                is_reported: is_in(self.query.reported_classes),
                traverse: traverse.filter(|_| !is_in(self.query.skipped_classes)),
            }
        })
    }

    /// Follows one reference to `object`. Returns whether the current object may have more visits.
    fn visit_object(&mut self, object: &'a PyObject) -> bool {
        let class = object.get_type();
        let traits = self.get_class_traits(&class);
        let mut is_searched = traits.traverse.is_some()
            && !(self.skips_dicts && class.as_ptr() as usize == get_api().PyDict_Type);
        if traits.is_array {
            // SAFETY: `object` is an array.
            let array = unsafe { ArrayFields::from_object(object) };
            let is_in_range = |range: &Range<usize>| range.contains(&array.get_address());
            let is_match = self.query.address_ranges.iter().any(is_in_range);
            self.matches.extend(is_match.then_some(object));
            is_searched |= is_match || array.has_object_dtype();
        }
        if (is_searched || traits.is_reported) && self.visited.insert(object.as_ptr()) {
            self.matches.extend(traits.is_reported.then_some(object));
            self.queue.push_back((object, traits));
        }
        self.visit_count += 1;
        self.visit_count < self.object_visit_limit
    }

    fn visit_referents(&mut self, object: &'a PyObject, traits: ClassTraits) {
        unsafe extern "C" fn visit(referent: RawObject, search: *mut c_void) -> c_int {
            // SAFETY: the arguments are a live object and the pointer that is passed below.
            let (referent, search) =
                unsafe { (PyObject::from_ptr(referent), &mut *search.cast::<HeapSearch>()) };
            c_int::from(!search.visit_object(referent))
        }

        if traits.is_array {
            // SAFETY: `object` is an array.
            let array = unsafe { ArrayFields::from_object(object) };
            array.iter_referents().all(|referent| self.visit_object(referent));
        }
        // SAFETY: as the garbage collector does, this traverses only the objects that support it.
        unsafe {
            if let Some(traverse) = traits.traverse
                && call_python!(PyObject_IS_GC(object.as_ptr())) != 0
            {
                traverse(object.as_ptr(), visit, ptr::from_mut(self).cast());
            }
        }
    }
}

/// Returns the objects that match `query` and are reachable from the items of the tuple `roots`.
///
/// An array occurs once for each reference to it, and any other object once.
pub fn search_heap(numpy: &NumpyApi, roots: &PyObject, query: HeapQuery) -> Vec<OwnedObject> {
    let (is_limited, max_visit_count) =
        (query.max_visit_count.is_some(), query.max_visit_count.unwrap_or(usize::MAX));
    let mut search = HeapSearch {
        query,
        numpy,
        traits_by_class: HashMap::default(),
        visited: HashSet::default(),
        queue: VecDeque::new(),
        matches: Vec::new(),
        visit_count: 0,
        object_visit_limit: 0,
        skips_dicts: false,
    };
    for root in roots.iter_tuple() {
        search.visit_object(root);
    }
    while search.visit_count < max_visit_count
        && let Some((object, traits)) = search.queue.pop_front()
    {
        search.object_visit_limit = search.visit_count + max_visit_count / MAX_OBJECT_SHARE;
        search.skips_dicts =
            is_limited && object.get_type().as_ptr() as usize == get_api().PyFunction_Type;
        search.visit_referents(object, traits);
    }
    search.matches.into_iter().map(PyObject::to_owned).collect()
}
