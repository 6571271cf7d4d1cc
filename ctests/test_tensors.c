// Tests tensor import and export: ownership, DLPack and invalid GfArray descriptors.
#include "calls.h"

// The layouts of dlpack.h.
struct DLManagedTensorVersioned {
  uint32_t major, minor;
  void* manager;
  void (*deleter)(struct DLManagedTensorVersioned*);
  uint64_t flags;
  GfArray array;
};

struct DLManagedTensor {
  GfArray array;
  void* manager;
  void (*deleter)(struct DLManagedTensor*);
};

static int deletion_count;
static void count_deletion(void* user) {
  (void)user;
  ++deletion_count;
}
static void count_dlpack_deletion(struct DLManagedTensorVersioned* managed) {
  count_deletion(managed);
}

static int32_t elements[] = {10, 11, 12, 13, 14, 15};
static const GfArray VALID_ARRAY = {
    elements, {GF_CPU, 0}, 1, {GF_SIGNED, 32, 1}, (const int64_t[]){6}, NULL, 0};

static void test_tensor_wrap_runs_deleter_once_after_last_release(void) {
  GfValue tensor, imported;
  struct DLManagedTensorVersioned* versioned;
  struct DLManagedTensor* legacy;
  deletion_count = 0;
  CHECK_OK(gf_tensor_wrap(&VALID_ARRAY, GF_READ_ONLY, NULL, count_deletion, &tensor));
  CHECK_OK(gf_tensor_to_dlpack(&tensor, &versioned));
  CHECK(versioned->major == 1 && versioned->flags == GF_READ_ONLY &&
        versioned->array.data == elements);
  gf_value_release(&tensor);
  CHECK_OK(gf_tensor_from_dlpack(versioned, &imported));
  CHECK_FAILS(gf_tensor_to_legacy_dlpack(&imported, &legacy), GF_VALUE_ERROR, "read-only");
  CHECK(deletion_count == 0);
  gf_value_release(&imported);
  CHECK(deletion_count == 1);

  deletion_count = 0;
  CHECK_OK(gf_tensor_wrap(&VALID_ARRAY, 0, NULL, count_deletion, &imported));
  CHECK_OK(gf_tensor_to_legacy_dlpack(&imported, &legacy));
  CHECK(legacy->array.shape[0] == 6 && legacy->array.strides[0] == 1);
  gf_value_release(&imported);
  CHECK_OK(gf_tensor_from_legacy_dlpack(legacy, &imported));
  CHECK(deletion_count == 0);
  gf_value_release(&imported);
  CHECK(deletion_count == 1);
}

static void test_from_csc_retains_only_borrowed_arrays(void) {
  int32_t indptr[] = {0, 1}, sources[] = {0};
  GfArray array = {sources, HOST, 1, INT32, (int64_t[]){1}, NULL, 0};
  for (int is_copied = 0; is_copied < 2; ++is_copied) {
    GfValue indices;
    GfEntry options[] = {{"copy", gf_bool(false)}};
    deletion_count = 0;
    CHECK_OK(gf_tensor_wrap(&array, 0, NULL, count_deletion, &indices));
    CALL("graph._CAPI_FromCsc", create_id_tensor("cpu", indptr, 2), indices,
         gf_map(options, !is_copied));
    gf_value_release(&indices);
    CHECK(deletion_count == is_copied);
    release_results();
    CHECK(deletion_count == 1);
  }
}

static void check_wrap_fails(GfArray array, GfStatus kind, const char* substring) {
  GfValue tensor;
  deletion_count = 0;
  CHECK_FAILS(gf_tensor_wrap(&array, 0, NULL, count_deletion, &tensor), kind, substring);
  CHECK(deletion_count == 1 && tensor.tag == GF_NONE);
}

static void test_tensor_wrap_rejects_and_frees_invalid_arrays(void) {
  check_wrap_fails((GfArray){NULL, HOST, 1, INT32, VALID_ARRAY.shape, NULL, 0}, GF_VALUE_ERROR,
                   "data is NULL");
  check_wrap_fails((GfArray){elements, HOST, 1, INT32, NULL, NULL, 0}, GF_VALUE_ERROR,
                   "shape is NULL");
  check_wrap_fails((GfArray){elements, HOST, -1, INT32, VALID_ARRAY.shape, NULL, 0}, GF_VALUE_ERROR,
                   "ndim is -1");
  check_wrap_fails((GfArray){elements, HOST, 1, INT32, (int64_t[]){-6}, NULL, 0}, GF_VALUE_ERROR,
                   "(-6,)");
  check_wrap_fails((GfArray){elements, HOST, 2, INT32, (int64_t[]){1LL << 40, 1LL << 40}, NULL, 0},
                   GF_VALUE_ERROR, "shape");
  check_wrap_fails((GfArray){elements, {8, 0}, 1, INT32, VALID_ARRAY.shape, NULL, 0},
                   GF_VALUE_ERROR, "kind 8");
  check_wrap_fails((GfArray){elements, HOST, 1, {GF_SIGNED, 4, 1}, VALID_ARRAY.shape, NULL, 0},
                   GF_TYPE_ERROR, "int4");

  GfValue tensor, number = gf_int(1);
  GfArray array;
  struct DLManagedTensorVersioned unsupported_version = {2, 0,          NULL, count_dlpack_deletion,
                                                         0, VALID_ARRAY};
  CHECK_FAILS(gf_tensor_from_dlpack(&unsupported_version, &tensor), GF_VALUE_ERROR, "DLPack 2.0");
  CHECK(deletion_count == 2);
  CHECK_FAILS(gf_tensor_from_dlpack(NULL, &tensor), GF_VALUE_ERROR, "NULL");
  CHECK_FAILS(gf_tensor_describe(&number, &array), GF_TYPE_ERROR, "expected tensor, got int");
}

static void test_tensor_wrap_accepts_offsets_strides_and_null_data(const char* device) {
  GfValue *strided = reserve_result(), *empty = reserve_result();
  CHECK_OK(gf_tensor_wrap(&(GfArray){elements, HOST, 1, INT32, (int64_t[]){3}, (int64_t[]){2}, 4},
                          0, NULL, NULL, strided));
  GfValue table = strcmp(device, "cpu") ? CALL("rows._CAPI_Pin", *strided) : *strided;
  CHECK(equals_ids(CALL("rows._CAPI_Gather", table, create_id_tensor(device, INT32_ARRAY(2, 0))),
                   INT32_ARRAY(15, 11)));

  CHECK_OK(gf_tensor_wrap(&(GfArray){NULL, HOST, 1, INT32, (int64_t[]){0}, NULL, 0}, 0, NULL, NULL,
                          empty));
  CHECK(equals_ids(CALL("rows._CAPI_Gather", table, copy_to_device(*empty, device)), elements, 0));
  release_results();
}

int main(void) {
  test_tensor_wrap_runs_deleter_once_after_last_release();
  test_from_csc_retains_only_borrowed_arrays();
  test_tensor_wrap_rejects_and_frees_invalid_arrays();
  run_on_each_device("tensors", test_tensor_wrap_accepts_offsets_strides_and_null_data);
}
