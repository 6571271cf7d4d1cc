// Tests values, tensors and untyped functions: conversions, ownership and exceptions.
#include <memory>

#include "support.hpp"

static void test_value_converts_to_and_from_cpp_types() {
  gf::Function echo("registry._CAPI_Echo");
  CHECK(echo(nullptr).is_none() && echo(true).as_bool() && echo(-3).as_int() == -3 &&
        echo(0.5f).as_float() == 0.5);
  CHECK(echo("text").as_string() == "text" && echo(std::string("text")).as_string() == "text");
  gf::Value nested = echo(gf::map({{"list", std::vector<int>{1, 2}}, {"flag", false}}));
  CHECK(nested.length() == 2 && nested["list"][0].as_int() == 1 && !nested["flag"].as_bool());
  CHECK(gf::list({"only"}).length() == 1 && gf::list({}).length() == 0);

  gf::Value copy = nested, moved = std::move(nested);
  CHECK(nested.is_none() && copy.length() == 2 && moved.length() == 2);
  CHECK_THROWS(copy["absent"], GF_VALUE_ERROR, "absent");
  CHECK_THROWS(copy["list"][2], GF_INDEX_ERROR, "no item 2");
  CHECK_THROWS(copy.as_int(), GF_TYPE_ERROR, "expected an int");
  CHECK_THROWS(gf::Tensor{copy}, GF_TYPE_ERROR, "expected a tensor");
  CHECK_THROWS(echo(std::string("a\0b", 3)), GF_VALUE_ERROR, "NUL");
  CHECK_THROWS(gf::Function("no.Such"), GF_VALUE_ERROR, "no.Such");
  CHECK_THROWS(echo(), GF_TYPE_ERROR, "at least 1");
}

static void test_function_wraps_lambdas() {
  gf::register_function("host.Half", [](const auto& args, const GfContext&) -> gf::Value {
    if (args.at(0).as_int() % 2) throw std::domain_error("odd");
    return args[0].as_int() / 2;
  });
  gf::Function half("host.Half");
  CHECK(half(8).as_int() == 4);
  CHECK_THROWS(half(7), GF_RUNTIME_ERROR, "odd");
  CHECK_THROWS(half("8"), GF_TYPE_ERROR, "expected an int");

  auto captured = std::make_shared<int>();
  {
    gf::Function has_captured_stream(
        gf::Function::wrap([captured](const auto&, const GfContext& context) -> gf::Value {
          return context.stream == captured.get();
        }));
    gf::Context context;
    context.stream = captured.get();
    CHECK(has_captured_stream.with(context)().as_bool() && !has_captured_stream().as_bool() &&
          captured.use_count() == 2);
  }
  CHECK(captured.use_count() == 1);
}

static void test_tensor_keeps_dtype_across_devices(const char* device) {
  gf::Tensor table = gf::Tensor::of(Int64Vector{0, 1, 10, 11, 20, 21}, {3, 2}).to(device);
  gf::Tensor rows = gf::Function("rows._CAPI_Gather")(table, gf::Tensor::of(Int64Vector{2, 0}));
  CHECK(rows.shape() == (Int64Vector{2, 2}) &&
        rows.to_vector<int64_t>() == (Int64Vector{20, 21, 0, 1}));
  CHECK(gf::Tensor::from_dlpack(rows.to_dlpack()).data<int64_t>() == rows.data<int64_t>());
  CHECK_THROWS(rows.data<float>(), GF_TYPE_ERROR, "dtype");
  CHECK_THROWS(gf::Tensor::of(Int64Vector{1}, {2}), GF_VALUE_ERROR, "shape");
  CHECK_THROWS(gf::Function("rows._CAPI_Gather")(table, gf::Tensor::of(Int64Vector{3})),
               GF_INDEX_ERROR, "index[0] is 3");

  const int64_t read_only_data[2] = {};
  gf::Tensor single_element = gf::Tensor::of(Int64Vector{1}).to(device);
  CHECK_THROWS(gf::Function("rows._CAPI_Scatter")(gf::Tensor::borrow(read_only_data, {2}),
                                                  single_element, single_element),
               GF_VALUE_ERROR, "read-only");
}

static void test_tensor_checks_element_access() {
  gf::Tensor table = gf::Tensor::of(Int64Vector{0, 1, 10, 11, 20, 21}, {3, 2});
  table.get_mutable_elements<int64_t>()[5] = 99;
  CHECK(table.get_element<int64_t>(2, 1) == 99 && table.get_elements<int64_t>().size() == 6);
  CHECK_THROWS(table.get_element<float>(0, 0), GF_TYPE_ERROR, "is int64, but T is float32");
  CHECK_THROWS(table.get_element<int64_t>(0), GF_VALUE_ERROR, "1 indices for a tensor of 2");
  CHECK_THROWS(table.get_element<int64_t>(0, 2), GF_INDEX_ERROR, "is 2, but axis 1 has size 2");
  CHECK_THROWS(table.get_element<int64_t>(-1, 0), GF_INDEX_ERROR, "index is -1");
  CHECK_THROWS(table.get_elements<int64_t>()[6], GF_INDEX_ERROR, "has 6 elements");
  CHECK_THROWS(gf::Tensor().size(), GF_TYPE_ERROR, "is empty");
  CHECK(table && !gf::Tensor() && make_ids({}).to_vector<int64_t>().empty());

  GfArray array = table.describe();
  const int64_t shape[] = {2, 3}, strides[] = {1, 2};
  array.shape = shape;
  array.strides = strides;
  gf::Tensor transposed = gf::Value::made_by(
      [&](GfValue* out) { return gf_tensor_wrap(&array, GF_READ_ONLY, nullptr, nullptr, out); });
  CHECK(transposed.get_element<int64_t>(1, 1) == 11 && transposed.is_read_only());
  CHECK_ELEMENTS(transposed, 0, 10, 20, 1, 11, 99);
  CHECK_THROWS(transposed.get_elements<int64_t>(), GF_VALUE_ERROR, "strided");
  CHECK_THROWS(transposed.get_mutable_elements<int64_t>(), GF_VALUE_ERROR, "read-only");
  CHECK_THROWS(transposed.data<int64_t>(), GF_VALUE_ERROR, "read-only");
  CHECK(*transposed.data<const int64_t>() == 0);
  CHECK_THROWS(transposed.to_legacy_dlpack(), GF_VALUE_ERROR, "read-only");
  CHECK(gf::Tensor::from_dlpack(table.to_legacy_dlpack()).data<int64_t>() == table.data<int64_t>());

  if (!has_gpu()) return;
  gf::Tensor gpu_table = table.to("cuda");
  CHECK(gpu_table.get_device().kind == GF_CUDA);
  CHECK_THROWS(gpu_table.get_element<int64_t>(0, 0), GF_VALUE_ERROR, "on cuda:0");
  CHECK_THROWS(gpu_table.get_elements<int64_t>(), GF_VALUE_ERROR, "on cuda:0");
}

static void test_map_keeps_insertion_order() {
  gf::OptionMap<int64_t> counts = {{"b", 3}, {"a", 2}};
  counts["c"] = 4;
  std::string text;
  for (const auto& [key, count] : counts) text += key + std::to_string(count);
  CHECK(text == "b3a2c4" && counts.contains("a") && !counts.contains("d"));
  gf::Map<int64_t> result = counts;
  CHECK_THROWS(result["d"], GF_VALUE_ERROR, "its keys are {b, a, c}");
  CHECK_THROWS((result = {{"a", 1}, {"a", 2}}), GF_VALUE_ERROR, "\"a\" is repeated");
  CHECK_THROWS(std::as_const(counts)["d"], GF_VALUE_ERROR, "no key \"d\"");
}

static void test_option_map_keeps_references_valid() {
  gf::OptionMap<std::string> names;
  std::string& first = names["first"];
  for (int i = 0; i < 100; ++i) names[std::to_string(i)] = names["first"];
  CHECK(&first == &names["first"]);
}

static void test_span_keeps_its_tensor_alive() {
  static int64_t element = 7;
  static bool is_freed = false;
  int64_t size = 1;
  GfArray array = {&element, {GF_CPU, 0}, 1, gf::dtype_of<int64_t>(), &size, nullptr, 0};
  {
    auto span = gf::Tensor(gf::Value::made_by([&](GfValue* out) {
                  return gf_tensor_wrap(&array, 0, nullptr, [](void*) { is_freed = true; }, out);
                })).get_elements<int64_t>();
    CHECK(!is_freed && span[0] == 7);
  }
  CHECK(is_freed);
}

int main() {
  test_option_map_keeps_references_valid();
  test_span_keeps_its_tensor_alive();
  test_tensor_checks_element_access();
  test_map_keeps_insertion_order();
  test_value_converts_to_and_from_cpp_types();
  test_function_wraps_lambdas();
  run_on_each_device("C++ wrapper", test_tensor_keeps_dtype_across_devices);
}
