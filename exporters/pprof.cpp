// Writes pprof's format: a gzipped protocol buffer with the message Profile of github.com/google/pprof.
#include <zlib.h>

#include <cmath>
#include <cstdlib>
#include <map>
#include <protozero/pbf_writer.hpp>
#include <set>

#include "exporters/export.h"
#include "exporters/pictures/stacks.h"
#include "layerprof/base/error.h"
#include "layerprof/base/text.h"

namespace layerprof {
namespace {

using protozero::pbf_writer;

// These are the numbers of the fields in profile.proto.
namespace field {
enum OfProfile : std::uint8_t {
  sample_type = 1,
  sample = 2,
  mapping = 3,
  location = 4,
  function = 5,
  string_table = 6,
  time_nanos = 9,
  duration_nanos = 10,
  period_type = 11,
  period = 12,
};
enum OfValueType : std::uint8_t { type = 1, unit = 2 };
enum OfSample : std::uint8_t { location_ids = 1, values = 2, label = 3 };
enum OfLabel : std::uint8_t { key = 1, text = 2 };
enum OfMapping : std::uint8_t { mapping_file = 5, has_functions = 7 };
enum OfLocation : std::uint8_t { id = 1, mapping_id = 2, line = 4 };
enum OfLine : std::uint8_t { function_id = 1 };
enum OfFunction : std::uint8_t { name = 2 };
}  // namespace field

std::string gzipped(std::string_view bytes) {
  constexpr int gzip_window_bits = 16 + MAX_WBITS;
  constexpr int memory_level = 8;
  z_stream stream{};
  deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, gzip_window_bits, memory_level, Z_DEFAULT_STRATEGY);
  std::string result(deflateBound(&stream, bytes.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data()));
  stream.avail_in = bytes.size();
  stream.next_out = reinterpret_cast<Bytef*>(result.data());
  stream.avail_out = result.size();
  const int status = deflate(&stream, Z_FINISH);
  result.resize(stream.total_out);
  deflateEnd(&stream);
  if (status != Z_STREAM_END) throw Error("the profile is too large to compress");
  return result;
}

class PprofWriter {
 public:
  PprofWriter(std::string_view type, std::string_view unit) {
    index_of("");  // The format requires the empty string to come first.
    for (const auto number : {field::sample_type, field::period_type}) {
      const std::array indices{index_of(type), index_of(unit)};
      pbf_writer value_type(profile_, number);
      value_type.add_int64(field::type, indices[0]);
      value_type.add_int64(field::unit, indices[1]);
    }
    profile_.add_int64(field::period, 1);
    // The mapping says that the frames have names already, so that no viewer looks for symbols.
    const auto file = index_of("layerprof");
    pbf_writer mapping(profile_, field::mapping);
    mapping.add_uint64(field::id, 1);
    mapping.add_int64(field::mapping_file, file);
    mapping.add_bool(field::has_functions, true);
  }

  // The running total is rounded instead of each weight, so that the samples add up to the true total.
  void add(std::span<const Frame> stack, double weight) {
    constexpr double max_total = 0x1p62;
    const auto before = std::llround(total_);
    total_ = std::min(total_ + weight, max_total);
    const std::array<std::int64_t, 1> values{std::llround(total_) - before};
    if (values.front() <= 0) return;
    std::vector<std::uint64_t> locations;
    for (auto frame = stack.rbegin(); frame != stack.rend(); ++frame) locations.push_back(location_of(frame->name));
    const Layer* layer = stack.empty() ? nullptr : stack.back().layer;
    const std::array label_indices{index_of("layer_type"), index_of(layer ? layer->type : "")};
    pbf_writer sample(profile_, field::sample);
    sample.add_packed_uint64(field::location_ids, locations.begin(), locations.end());
    sample.add_packed_int64(field::values, values.begin(), values.end());
    if (label_indices[1] == 0) return;
    pbf_writer label(sample, field::label);
    label.add_int64(field::key, label_indices[0]);
    label.add_int64(field::text, label_indices[1]);
  }

  // Servers file a profile under the time at which it was recorded.
  void set_time(const std::map<std::string, std::string>& facts) {
    const auto time_ns = [&](const char* key) {
      return facts.contains(key) ? std::strtoll(facts.at(key).c_str(), nullptr, 10) : 0;
    };
    if (time_ns("began") <= 0) return;
    profile_.add_int64(field::time_nanos, time_ns("began"));
    if (time_ns("ended") > time_ns("began"))
      profile_.add_int64(field::duration_nanos, time_ns("ended") - time_ns("began"));
  }

  const std::string& bytes() const { return bytes_; }

 private:
  std::int64_t index_of(std::string_view text) {
    const auto [entry, is_new] = strings_.try_emplace(printable(text), std::ssize(strings_));
    if (is_new) profile_.add_string(field::string_table, entry->first);
    return entry->second;
  }

  // Each name has one function and one location, and both have the name's index as their id. The function has no system
  // name, because pprof would then demangle the name and remove anything in brackets.
  std::uint64_t location_of(std::string_view name) {
    const auto index = index_of(name.empty() ? "(unnamed)" : name);
    if (!locations_.insert(index).second) return index;
    {
      pbf_writer function(profile_, field::function);
      function.add_uint64(field::id, index);
      function.add_int64(field::name, index);
    }
    pbf_writer location(profile_, field::location);
    location.add_uint64(field::id, index);
    location.add_uint64(field::mapping_id, 1);
    pbf_writer(location, field::line).add_uint64(field::function_id, index);
    return index;
  }

  std::string bytes_;
  pbf_writer profile_{bytes_};
  std::map<std::string, std::int64_t> strings_;
  std::set<std::int64_t> locations_;
  double total_ = 0;
};

void finish(PprofWriter& writer, const Profile& profile, std::ostream& out) {
  writer.set_time(profile.facts);
  out << gzipped(writer.bytes());
}

}  // namespace

void write_pprof_of_stacks(const Profile& profile, std::ostream& out) {
  const SampledEvent* imported = profile.sampled.empty() ? nullptr : &profile.sampled.front();
  PprofWriter writer(imported ? imported->name : "cpu", imported ? "count" : "nanoseconds");
  walk_samples(profile, [&](std::span<const Frame> stack, double weight) { writer.add(stack, weight); });
  finish(writer, profile, out);
}

void write_pprof(const Profile& profile, std::ostream& out) {
  if (profile.has_only_stacks()) return write_pprof_of_stacks(profile, out);
  PprofWriter writer("wall", "nanoseconds");
  for (const auto& model : profile.models) {
    walk_layers(model, [&](std::span<const Frame> stack, double duration_ns) {
      writer.add(stack, duration_ns * static_cast<double>(model.steps));
    });
  }
  finish(writer, profile, out);
}

}  // namespace layerprof
