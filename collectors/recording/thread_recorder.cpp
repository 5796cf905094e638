#include "thread_recorder.h"

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <utility>

namespace layerprof::recording {
namespace {

std::atomic<Settings (*)()> current_settings;
std::atomic<int> chosen_threads;

std::int64_t to_ns(const timeval& time) { return time.tv_sec * 1'000'000'000 + time.tv_usec * 1000; }

Usage sample_usage() {
  rusage process{};
  rusage thread{};
  getrusage(RUSAGE_SELF, &process);
  getrusage(RUSAGE_THREAD, &thread);
  return {.process_faults = process.ru_minflt + process.ru_majflt,
          .thread_faults = thread.ru_minflt + thread.ru_majflt,
          .thread_system_ns = to_ns(thread.ru_stime),
          .thread_cpu_ns = to_ns(thread.ru_stime) + to_ns(thread.ru_utime)};
}

}  // namespace

void ThreadRecorder::watch_settings(Settings (*settings)()) { current_settings = settings; }

void ThreadRecorder::set_threads(int threads) { chosen_threads = threads; }

// Ranges that are never ended, or are ended on another thread, pile up.
bool ThreadRecorder::takes_ranges() const { return !muted() && open_.size() < max_span_depth / 2; }

bool ThreadRecorder::is_new_root(std::uint32_t span, std::uint32_t inputs) {
  const auto root = std::uint64_t{span} << 32U | inputs;
  auto* entry = std::ranges::find_if(roots_, [&](auto known) { return known == root || known == 0; });
  return entry != roots_.end() && std::exchange(*entry, root) == 0;
}

void ThreadRecorder::begin(Token token, SpanKind kind, std::string_view span, std::optional<std::string_view> inputs) {
  if (kind == SpanKind::range ? !takes_ranges() : muted()) return;
  const auto span_id = writer_.define_span(span);
  const auto inputs_id = writer_.define_values(inputs);
  const bool sampled = kind != SpanKind::op && !innermost_layer();
  if (sampled && (kind == SpanKind::layer || open_.empty())) follows_tensors_ = is_new_root(span_id, inputs_id);
  open_.push_back({token, kind == SpanKind::layer ? token : innermost_layer(), kind, sampled});
  const Usage usage = sampled ? sample_usage() : Usage{};
  writer_.begin(now_ns(), span_id, inputs_id);
  if (sampled) writer_.write(usage);
}

std::uintptr_t ThreadRecorder::begin_scope(const char* name, const char* type) {
  return takes_ranges() ? open_scope(name, type, 0, 0) : 0;
}

std::uintptr_t ThreadRecorder::begin_scope(const char* name, const char* type, std::string_view inputs,
                                           std::string_view outputs) {
  if (!takes_ranges()) return 0;
  scope_outputs_ += outputs;
  return open_scope(name, type, writer_.define_values(inputs), outputs.size());
}

// Its token is an odd number, which no address of another span is.
[[gnu::always_inline]] inline std::uintptr_t ThreadRecorder::open_scope(const char* name, const char* type,
                                                                        std::uint32_t inputs,
                                                                        std::size_t output_bytes) {
  // The thread's own address keeps it from matching a scope of another thread.
  const std::uintptr_t scope = (reinterpret_cast<std::uintptr_t>(this) << 15U) + 2 * ++scopes_ + 1;
  if (open_.empty()) write_settings();  // a scope inside it may turn out to be a step
  const auto span_id = writer_.define_scope(name, type);
  const Token layer = innermost_layer();
  OpenSpan& span = open_.emplace_back();
  span.token = std::bit_cast<Token>(scope);
  span.layer = layer;
  span.kind = SpanKind::range;
  span.output_bytes = static_cast<std::uint32_t>(output_bytes);
  writer_.begin(clock_.now_ns(), span_id, inputs);
  return scope;
}

void ThreadRecorder::end_scope(std::uintptr_t scope) {
  const auto time_ns = clock_.now_ns();
  const auto token = std::bit_cast<Token>(scope);
  // The usual case, which end() would handle too.
  if (open_.size() > 1 && open_.back().token == token && open_.back().output_bytes == 0 && !open_.end()[-2].ended) {
    open_.pop_back();
    writer_.end(time_ns, 0, false);
  } else if (scope != 0) {
    end(token, time_ns, std::nullopt, false);
  }
}

void ThreadRecorder::mute(Token token) {
  if (!muted()) open_.push_back({token, innermost_layer(), SpanKind::op, false, true});
}

bool ThreadRecorder::is_open(Token token) const {
  return std::any_of(open_.rbegin(), open_.rend(), [&](const auto& span) { return span.token == token; });
}

void ThreadRecorder::end(Token token, std::int64_t time_ns, std::optional<std::string_view> outputs, bool failed) {
  const auto found = std::find_if(open_.rbegin(), open_.rend(), [&](const auto& span) { return span.token == token; });
  if (found == open_.rend()) return;
  if (found != open_.rbegin() && found->kind == SpanKind::range) {
    found->ended = true;
    found->token = nullptr;
    return;
  }
  for (auto inside = found - open_.rbegin(); inside > 0; --inside) close_innermost(time_ns, std::nullopt, false);
  close_innermost(time_ns, outputs, failed);
  while (!open_.empty() && open_.back().ended) close_innermost(time_ns, std::nullopt, false);
}

void ThreadRecorder::close_innermost(std::int64_t time_ns, std::optional<std::string_view> outputs, bool failed) {
  const OpenSpan span = open_.back();
  open_.pop_back();
  if (span.muted) return;
  if (span.sampled) writer_.write(sample_usage());
  if (span.sampled && (span.kind == SpanKind::layer || open_.empty())) follows_tensors_ = false;
  if (span.sampled || open_.empty()) write_settings();
  const auto outer_bytes = scope_outputs_.size() - span.output_bytes;
  if (span.output_bytes > 0) outputs = std::string_view(scope_outputs_).substr(outer_bytes);
  writer_.end(time_ns, writer_.define_values(outputs), failed);
  scope_outputs_.resize(outer_bytes);
  last_span_failed_ = failed;
}

void ThreadRecorder::allocation(const void* address, std::size_t bytes) {
  writer_.write(Allocation{reinterpret_cast<std::uintptr_t>(address), static_cast<std::int64_t>(bytes)});
}

void ThreadRecorder::release(const void* address) { writer_.write(Release{reinterpret_cast<std::uintptr_t>(address)}); }

void ThreadRecorder::flow(Token token, std::string_view fields) {
  if (in_span() && open_.back().token == token && fields.size() <= max_record_bytes / 2)
    file_.append(Encoder().tag(RecordType::flow).raw(fields).bytes());
}

void ThreadRecorder::compilation(std::int64_t start_ns) {
  file_.append_numbers(RecordType::compilation, start_ns, now_ns(), getpid(), gettid());
}

// With no framework to ask, a program that marks its own scopes is taken to use one thread for each.
void ThreadRecorder::write_settings() {
  const auto ask = current_settings.load();
  if (!ask && scopes_ == 0) return;
  Settings settings = ask ? ask() : Settings{1};
  if (const int threads = chosen_threads.load(std::memory_order_relaxed)) settings.threads = threads;
  if (settings_ && settings_->threads == settings.threads && settings_->operators == settings.operators) return;
  writer_.write(*(settings_ = settings));
}

}  // namespace layerprof::recording
