// Tests the function table, packed values and errors, using only graphfeed.h.
#include <pthread.h>

#include "calls.h"

static void test_header_layouts_match_documentation(void) {
  CHECK(gf_abi_version() == GF_ABI_VERSION);
  CHECK(sizeof(GfValue) == 16 && offsetof(GfValue, as) == 8 && sizeof(GfEntry) == 24);
  CHECK(sizeof(GfArray) == 48 && sizeof(GfContext) == 32);
}

static void test_func_get_resolves_every_listed_name(void) {
  GfValue list = call_with_context(NULL, "registry._CAPI_ListFunctions", NULL, 0);
  CHECK(list.tag == GF_LIST && list.length >= 30);
  for (uint32_t i = 0; i < list.length; ++i) {
    const GfFunction* function;
    CHECK_OK(gf_func_get(gf_map_get(list.as.items[i], "name").as.string, &function));
    CHECK(strstr(gf_map_get(list.as.items[i], "signature").as.string, ") -> "));
    CHECK(strlen(gf_map_get(list.as.items[i], "summary").as.string) > 0);
  }
}

static void test_echo_returns_deep_copy(void) {
  char text[] = "na\xC3\xAFve";
  GfValue input = LIST(gf_none(), gf_bool(true), gf_int(INT64_MIN), gf_float(0.5),
                       MAP({"key", gf_string(text)}));
  const GfValue* items = CALL("registry._CAPI_Echo", input).as.items;
  text[0] = 'X';
  CHECK(items[0].tag == GF_NONE && items[1].tag == GF_BOOL && items[1].as.integer == 1);
  CHECK(items[2].as.integer == INT64_MIN && items[3].as.real == 0.5);
  CHECK(strcmp(gf_map_get(items[4], "key").as.string, "na\xC3\xAFve") == 0);
  CHECK(gf_map_get(items[4], "other").tag == GF_NONE);
}

static void test_func_call_rejects_invalid_arguments(void) {
  const GfFunction *function, *get_config;
  GfValue result, key = gf_string("threads");
  CHECK_FAILS(gf_func_get("rows._CAPI_Gahter", &function), GF_VALUE_ERROR, "rows._CAPI_Gather");
  CHECK(function == NULL);
  CHECK_FAILS(gf_func_get(NULL, &function), GF_VALUE_ERROR, "name is NULL");
  CHECK_FAILS(gf_func_get("\xFF", &function), GF_VALUE_ERROR, "UTF-8");
  CHECK_FAILS(gf_func_get("global_config._CAPI_Get", NULL), GF_VALUE_ERROR, "NULL");
  CHECK_OK(gf_func_get("global_config._CAPI_Get", &get_config));

  CHECK_FAILS(gf_func_call(NULL, NULL, &key, 1, &result), GF_VALUE_ERROR, "function is NULL");
  CHECK_FAILS(gf_func_call(get_config, NULL, NULL, 1, &result), GF_VALUE_ERROR, "args is NULL");
  CHECK_FAILS(gf_func_call(get_config, NULL, &key, 1, NULL), GF_VALUE_ERROR, "result is NULL");
  CHECK_FAILS(gf_func_call(get_config, NULL, NULL, 0, &result), GF_TYPE_ERROR, "(key), got 0");
  CHECK_FAILS(gf_func_call(get_config, &(GfContext){0}, &key, 1, &result), GF_VALUE_ERROR,
              "sizeof(GfContext)");
  CHECK_FAILS(TRY_CALL("global_config._CAPI_Get", key, key), GF_TYPE_ERROR, "at most 1");
  CHECK_FAILS(TRY_CALL("global_config._CAPI_Get", gf_int(1)), GF_TYPE_ERROR,
              "key: expected string, got int 1");
  CHECK_FAILS(TRY_CALL("global_config._CAPI_Get", gf_string(NULL)), GF_VALUE_ERROR, "NULL");
  CHECK_FAILS(TRY_CALL("registry._CAPI_Echo", {99, 0, {0}}), GF_TYPE_ERROR, "the tag is 99");
  CHECK_FAILS(TRY_CALL("registry._CAPI_Echo", gf_list(NULL, 2)), GF_VALUE_ERROR,
              "expected 2 items");
  CHECK_FAILS(TRY_CALL("registry._CAPI_Echo", MAP({NULL, key})), GF_VALUE_ERROR, "key is NULL");
  CHECK_FAILS(TRY_CALL("registry._CAPI_Ignore", {GF_TENSOR, 0, {0}}), GF_VALUE_ERROR,
              "the handle is NULL");
  GfValue cycle = gf_list(&cycle, 1);
  CHECK_FAILS(gf_value_copy(&cycle, &result), GF_VALUE_ERROR, "nest");

  CHECK_OK(gf_func_call(get_config, NULL, &key, 1, &result));
  gf_value_release(NULL);
}

static void test_func_call_reads_context_only_up_to_its_size(void) {
  size_t* truncated_context = malloc(sizeof(size_t));
  *truncated_context = sizeof(size_t);
  CHECK(call_with_context((GfContext*)truncated_context, "registry._CAPI_Echo", ARGS(gf_int(3)))
            .as.integer == 3);
  free(truncated_context);
}

static int32_t add_user_value(void* user, const GfContext* context, const GfValue* args,
                              size_t count, GfValue* result) {
  if (count != 1 || args[0].tag != GF_INT)
    return gf_set_last_error(GF_TYPE_ERROR, "expected one int");
  *result = gf_int(*(int*)user + args[0].as.integer + (intptr_t)context->stream);
  return GF_OK;
}

static void count_deletion(void* user) { ++*(int*)user; }

static void test_register_function_adds_host_callback(void) {
  static int addend = 10;
  GfValue* function = reserve_result();
  CHECK_OK(gf_func_create(add_user_value, &addend, NULL, function));
  CALL("registry._CAPI_RegisterFunction", gf_string("host.AddTen"), *function);
  CHECK_FAILS(TRY_CALL("registry._CAPI_RegisterFunction", gf_string("host.AddTen"), *function),
              GF_VALUE_ERROR, "already");
  gf_value_release(function);
  CHECK(CALL("host.AddTen", gf_int(5)).as.integer == 15);
  GfContext context = {.size = sizeof context, .stream = (void*)100};
  CHECK(call_with_context(&context, "host.AddTen", ARGS(gf_int(5))).as.integer == 115);
  CHECK_FAILS(TRY_CALL("host.AddTen", gf_none()), GF_TYPE_ERROR, "expected one int");

  int deletion_count = 0;
  GfValue first, second;
  CHECK_OK(gf_func_create(add_user_value, &deletion_count, count_deletion, &first));
  CHECK_OK(gf_value_copy(&first, &second));
  gf_value_release(&first);
  CHECK(deletion_count == 0 && first.tag == GF_NONE);
  gf_value_release(&second);
  CHECK(deletion_count == 1);
  CHECK_FAILS(gf_func_create(NULL, &deletion_count, count_deletion, &first), GF_VALUE_ERROR,
              "callback is NULL");
  CHECK(deletion_count == 2);
}

static void* trigger_key_errors(void* key) {
  CHECK(gf_last_error_kind() == GF_OK && gf_last_error_message()[0] == 0);
  for (int iteration = 0; iteration < 1000; ++iteration) {
    CHECK_FAILS(TRY_CALL("global_config._CAPI_Get", gf_string(key)), GF_VALUE_ERROR, key);
    release_results();
  }
  return NULL;
}

static void test_last_error_is_thread_local(void) {
  pthread_t threads[2];
  pthread_create(&threads[0], NULL, trigger_key_errors, "first key");
  pthread_create(&threads[1], NULL, trigger_key_errors, "second key");
  for (int i = 0; i < 2; ++i) pthread_join(threads[i], NULL);
}

static void test_set_libxsmm_aliases_spmm_tuned(void) {
  CALL("global_config._CAPI_DGLConfigSetLibxsmm", gf_int(0));
  CHECK(CALL("global_config._CAPI_Get", gf_string("spmm.tuned")).as.integer == 0);
  CALL("global_config._CAPI_Set", gf_string("spmm.tuned"), gf_bool(true));
  CHECK(call_with_context(NULL, "global_config._CAPI_DGLConfigGetLibxsmm", NULL, 0).as.integer ==
        1);
}

int main(void) {
  test_header_layouts_match_documentation();
  test_func_get_resolves_every_listed_name();
  test_echo_returns_deep_copy();
  test_func_call_rejects_invalid_arguments();
  test_func_call_reads_context_only_up_to_its_size();
  test_register_function_adds_host_callback();
  test_last_error_is_thread_local();
  test_set_libxsmm_aliases_spmm_tuned();
  release_results();
  puts("function table: passed");
}
