// Dense matrices of floats, which a thread accesses four consecutive features at a time.
//
// The element type is dispatched around a batch of loads, so the loads are in flight together and
// the code that uses them is instantiated only once.
#pragma once
#include "cuda/common.cuh"
#include "tensor/index_array.cuh"
#include "tensor/numeric_type.cuh"

#define UNROLLED_FOR(i, count) _Pragma("unroll") for (u32 i = 0; i < (count); ++i)

template <class T, u32 LENGTH>
struct alignas(sizeof(T) * LENGTH < 16 ? sizeof(T) * LENGTH : 16) AlignedVector {
  T items[LENGTH];
};

constexpr u32 QUAD_LENGTH = 4;

template <class Real>
using Quad = AlignedVector<Real, QUAD_LENGTH>;

struct QuadLocation {
  u32 row;
  u32 feature;
  int remaining_count;  // the features from `feature` on. Only those are accessed.
};

// A tag for the way that quads are stored.
template <class ElementType, bool IS_VECTORIZED>
struct QuadFormat {
  using Element = ElementType;
  static constexpr bool IS_VECTOR = IS_VECTORIZED;
};

DEVICE u32 map_row(const FeatureRows& rows, u32 source) {
  return rows.row_map.is_present() ? min_u64(rows.row_map.get_u32(source), rows.row_count - 1)
                                   : source;
}

template <class Element>
DEVICE Element* get_address(const FeatureRows& rows, QuadLocation location) {
  // The first sum does not depend on the row, so loops compute it once.
  char* column = (char*)((Element*)rows.values.address + location.feature);
  return (Element*)(column + u64(location.row) * u32(rows.row_stride));
}

DEVICE void prefetch_quad(const FeatureRows& rows, QuadLocation location) {
#ifdef __CUDA_ARCH__
  if (location.remaining_count <= 0) return;
  const void* address = u32(rows.values.dtype) == FLOAT32
                            ? (const void*)get_address<u32>(rows, location)
                            : (const void*)get_address<u16>(rows, location);
  asm volatile("prefetch.L2 [%0];" ::"l"(address));
#endif
}

// Calls `visit` with the `QuadFormat` of rows that are accumulated as `float`.
template <bool IS_VECTORIZED, class Visit>
DEVICE void dispatch_element(const FeatureRows& rows, Visit visit) {
  if (u32(rows.values.dtype) == FLOAT32) return visit(QuadFormat<float, IS_VECTORIZED>{});
  if (u32(rows.values.dtype) == BFLOAT16) return visit(QuadFormat<BFloat16, IS_VECTORIZED>{});
  visit(QuadFormat<Float16, IS_VECTORIZED>{});
}

// Calls `visit` with the `QuadFormat` of rows that are accumulated as `Real`.
template <class Real, class Visit>
DEVICE void dispatch_format(const FeatureRows& rows, Visit visit) {
  if constexpr (sizeof(Real) == 8) {
    visit(QuadFormat<double, false>{});
  } else {
    u32(rows.is_vectorized) ? dispatch_element<true>(rows, visit)
                            : dispatch_element<false>(rows, visit);
  }
}

template <class Element, u32 COUNT, class Locate>
DEVICE void load_vectors(const FeatureRows& rows, Quad<float> (&quads)[COUNT], Locate locate) {
  // Loaded as whole words, so that no conversion waits for a load before the next is issued.
  using Words = AlignedVector<u32, sizeof(Element)>;
  union {
    Words words;
    Element elements[QUAD_LENGTH];
  } loaded[COUNT];
  UNROLLED_FOR(j, COUNT) {
    QuadLocation location = locate(j);
    loaded[j].words = {};
    if (location.remaining_count > 0)
      loaded[j].words = *(Words*)get_address<Element>(rows, location);
  }
  UNROLLED_FOR(j, COUNT) {
    UNROLLED_FOR(i, QUAD_LENGTH) quads[j].items[i] = float(loaded[j].elements[i]);
  }
}

template <class Element, class Real, u32 COUNT, class Locate>
DEVICE void load_scalars(const FeatureRows& rows, Quad<Real> (&quads)[COUNT], Locate locate) {
  Element loaded[COUNT][QUAD_LENGTH] = {};
  UNROLLED_FOR(j, COUNT) {
    QuadLocation location = locate(j);
    const Element* elements = get_address<Element>(rows, location);
    UNROLLED_FOR(i, QUAD_LENGTH) {
      if (int(i) < location.remaining_count) loaded[j][i] = elements[i];
    }
  }
  UNROLLED_FOR(j, COUNT) { UNROLLED_FOR(i, QUAD_LENGTH) quads[j].items[i] = Real(loaded[j][i]); }
}

// Loads `quads[j]` from `locate(j)`. Features that are not accessed are 0.
template <class Format, class Real, u32 COUNT, class Locate>
DEVICE void load_quads(const FeatureRows& rows, Format, Quad<Real> (&quads)[COUNT], Locate locate) {
  if constexpr (Format::IS_VECTOR) {
    load_vectors<typename Format::Element>(rows, quads, locate);
  } else {
    load_scalars<typename Format::Element>(rows, quads, locate);
  }
}

template <class Real, u32 COUNT, class Locate>
DEVICE void load_quads(const FeatureRows& rows, Quad<Real> (&quads)[COUNT], Locate locate) {
  dispatch_format<Real>(rows, [&](auto format) { load_quads(rows, format, quads, locate); });
}

template <class Format, class Real>
DEVICE void store_quad(const FeatureRows& rows, Format, QuadLocation location,
                       const Quad<Real>& quad) {
  using Element = typename Format::Element;
  Quad<Element> converted;
  UNROLLED_FOR(i, QUAD_LENGTH) converted.items[i] = Element(quad.items[i]);
  Element* elements = get_address<Element>(rows, location);
  if (Format::IS_VECTOR && location.remaining_count > 0) *(Quad<Element>*)elements = converted;
  UNROLLED_FOR(i, QUAD_LENGTH) {
    if (!Format::IS_VECTOR && int(i) < location.remaining_count) elements[i] = converted.items[i];
  }
}
