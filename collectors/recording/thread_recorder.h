// Records the events of one thread of the profiled program.
//
// The spans that it writes always nest, whatever order they are ended in. A span is known by a token: any address
// that no other open span of the thread has.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "per_thread.h"
#include "quick_clock.h"
#include "span_writer.h"

namespace layerprof::recording {

class ThreadRecorder : public PerThread<ThreadRecorder> {
 public:
  using Token = const void*;

  // Asked whenever an outermost span ends, on that span's thread.
  static void watch_settings(Settings (*settings)());
  // In place of the count in those.
  static void set_threads(int threads);

  ThreadRecorder(const Destination& destination, int pid, int tid) : PerThread(destination, pid, tid) {}

  // `span` and the values are encoded. The clock is read last, so that the span holds little of the recorder's time.
  void begin(Token token, SpanKind kind, std::string_view span, std::optional<std::string_view> inputs);
  // Drops every span that begins before end(token).
  void mute(Token token);
  // Does nothing for a token that is not open.
  void end(Token token, std::int64_t time_ns, std::optional<std::string_view> outputs, bool failed);

  // For a range that the program marks itself, which may take nanoseconds, so no usage is sampled. 0 is no scope.
  std::uintptr_t begin_scope(const char* name, const char* type);
  std::uintptr_t begin_scope(const char* name, const char* type, std::string_view inputs, std::string_view outputs);
  void end_scope(std::uintptr_t scope);

  void allocation(const void* address, std::size_t bytes);
  void release(const void* address);
  // The fields of a Flow, encoded, of the span that is innermost.
  void flow(Token token, std::string_view fields);
  // It ends now.
  void compilation(std::int64_t start_ns);

  bool is_open(Token token) const;
  bool muted() const { return !open_.empty() && open_.back().muted; }
  bool in_span() const { return !open_.empty() && !muted(); }
  bool in_op() const { return !open_.empty() && open_.back().kind == SpanKind::op; }
  Token innermost_layer() const { return open_.empty() ? nullptr : open_.back().layer; }
  // Only in the first call of an outermost span with one kind of input, which is a warm-up step. An operator's inner
  // ones read views that were made unseen, and would be taken for earlier tensors with those addresses.
  bool follows_tensors() const { return follows_tensors_ && open_.size() > 1 && open_.end()[-2].kind != SpanKind::op; }
  bool last_span_failed() const { return last_span_failed_; }

 private:
  struct OpenSpan {
    Token token;
    Token layer;  // the innermost one, which may be this span
    SpanKind kind;
    bool sampled;  // Usage is taken at both ends
    bool muted;
    bool ended;                  // a range that was ended while spans inside it were open
    std::uint32_t output_bytes;  // the last of scope_outputs_
  };

  std::uintptr_t open_scope(const char* name, const char* type, std::uint32_t inputs, std::size_t output_bytes);
  void close_innermost(std::int64_t time_ns, std::optional<std::string_view> outputs, bool failed);
  void write_settings();
  bool takes_ranges() const;
  bool is_new_root(std::uint32_t span, std::uint32_t inputs);

  SpanWriter writer_{file_};
  QuickClock clock_;
  std::vector<OpenSpan> open_;
  std::string scope_outputs_;  // of the open scopes, which tell them as they begin
  std::uintptr_t scopes_ = 0;
  std::optional<Settings> settings_;
  std::array<std::uint64_t, 128> roots_{};  // span and inputs; 0 where free
  bool follows_tensors_ = false;
  bool last_span_failed_ = false;
};

}  // namespace layerprof::recording
