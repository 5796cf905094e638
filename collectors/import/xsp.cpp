// XSP's table of layers, which is layerprof's too.
#include <fmt/format.h>

#include "layerprof/error.h"
#include "layout.h"
#include "readers.h"
#include "rows.h"
#include "words.h"

namespace layerprof::importing {
namespace {

const Names xsp_header{"layer_name", "layer_duration (us)"};

class XspReader {
 public:
  XspReader(Rows& rows, Timeline& timeline, Layout& layout) : rows_(rows), timeline_(timeline), layout_(layout) {}

  void add_row() {
    std::string name(rows_[rows_.column("layer_name")]);
    // As layerprof keeps a spreadsheet from running a name.
    if (!rows_.is_markdown() && name.size() > 1 && name[0] == '\'' && contains("=+-@", name.substr(1, 1)))
      name.erase(0, 1);
    const std::string type(rows_[rows_.column("layer_type")]);
    const double duration_ns = 1000 * figure("layer_duration (us)");
    const double gpu_ns = std::min(1000 * figure("layer_gpu_duration (us)"), duration_ns);
    const double flops = figure("layer_flops");
    GpuCounts counts{figure("layer_dram_read_bytes"), figure("layer_dram_write_bytes")};
    const double occupancy = figure("layer_achieved_occupancy (%)") / 100;
    // XSP has 0 for what it did not measure, and layerprof n/a. Occupancy comes from counters alone, so with it the
    // others do too.
    const bool means_zero = lowered(rows_[rows_.column("layer_achieved_occupancy (%)")]) == "n/a" &&
                            rows_.number(rows_.column("layer_flops"));
    const bool has_figures = counts.read_bytes + counts.write_bytes > 0 || means_zero;
    const bool is_measured = gpu_ns > 0 && (occupancy > 0 || (flops > 0 && !has_figures));
    layout_.enter(scopes_in(name));
    const auto depth = layout_.depth();
    layout_.open(layer(name, type.empty() ? "layer" : type));
    if (has_figures && !is_measured) {
      const auto whole = [](double amount) { return Value{std::int64_t{std::llround(std::min(amount, 1e18))}}; };
      const Values figures{whole(flops), whole(0), whole(counts.read_bytes), whole(counts.write_bytes)};
      layout_.open({.kind = SpanKind::op, .name = type, .annotated = true}, timeline_.add(Values{{figures}}));
      timeline_.has_shapes = true;
    } else {
      layout_.open({SpanKind::op, type});
    }
    layout_.pass(duration_ns - gpu_ns);
    if (occupancy > 0)
      std::tie(counts.active_cycles, counts.occupied_cycles) = std::pair(gpu_ns, gpu_ns * std::min(occupancy, 1.0));
    const KernelCounts measured{.counts = counts,
                                .bytes = has_figures ? ByteScope::apart : ByteScope::none,
                                .scope = FlopScope::all,
                                .flops = {{DType::float32, flops}}};
    layout_.run_on_gpu(unnamed_work, gpu_ns, is_measured ? std::optional(measured) : std::nullopt);
    layout_.close_to(depth);
  }

 private:
  double figure(std::string_view column) const { return std::max(rows_.number(rows_.column(column)).value_or(0), 0.0); }

  Rows& rows_;
  Timeline& timeline_;

  Layout& layout_;
};

}  // namespace

bool is_xsp(std::string_view text) { return has_header(text, xsp_header); }

void read_xsp(Input& input, Gathered& into) {
  Timeline& timeline = into.timelines.emplace_back();
  timeline.import = {.host = "the framework", .timing = Timing::means};
  Rows rows(input, xsp_header);
  Layout layout(timeline);
  XspReader reader(rows, timeline, layout);
  layout.open(layer(into.name, "model"));
  const auto duration = rows.column("layer_duration (us)");
  std::size_t layers = 0;
  while (rows.next()) {
    // A footer, or the title of the next table.
    const bool is_text = rows[duration].empty() && rows[rows.column("layer_name")].empty();
    if (is_text && layers > 0 && rows[0].starts_with('#')) break;
    if (is_text) continue;
    if (!(rows.number(duration) >= 0))
      throw Error(fmt::format("line {}: its layer_duration (us) is no time; mend or remove that row", rows.line()));
    reader.add_row();
    ++layers;
  }
  if (layers == 0) throw Error("its table has no rows");
  layout.close_to(0);
  if (!timeline.has_shapes && timeline.others.empty())
    timeline.note("no_shapes",
                  "The table's flops and bytes are all 0 or missing, which means that they were not measured.");
}

}  // namespace layerprof::importing
