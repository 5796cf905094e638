#include "collectors/recording/writer/skip_counts.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <span>
#include <utility>

#include "collectors/recording/writer/serving_records.h"

namespace layerprof::recording {
namespace {

// Holds one file of counts. When a table is full, a new table is put at the head of the list.
struct SkipTable {
  FileWriter file;
  SkipTable* earlier = nullptr;
  std::span<SkipCount> free;
};

// With the file's header, this many counts fit in one disk block of 4 kB.
constexpr std::size_t counts_per_table = 160;

// The tables are never freed, because threads may still skip steps while the process exits.
const Destination* counts_destination = nullptr;
SkipTable* table = nullptr;
std::mutex table_lock;  // This lock is held across fork().
// This holds each engine's counts, and the table that they are in.
auto& pending_by_engine = *new std::map<std::uint64_t, std::pair<PendingRequests*, SkipTable*>>;

// Takes the lock, and leaves the tables of an earlier run behind.
std::unique_lock<std::mutex> lock_current_tables() {
  std::unique_lock guard(table_lock);
  if (counts_destination != Destination::current()) {
    counts_destination = Destination::current();
    table = nullptr;
    pending_by_engine.clear();
  }
  return guard;
}

// Returns `size` consecutive counts of `table`, or null after an error. The caller must hold the lock.
SkipCount* take_counts(std::size_t size) {
  if (!counts_destination || (table && table->file.error() != 0)) return nullptr;
  if (!table || table->free.size() < size) {
    table = new SkipTable{FileWriter(*counts_destination, getpid(), skip_counts_tid), table};
    auto* counts = reinterpret_cast<SkipCount*>(table->file.append_zeros(counts_per_table * sizeof(SkipCount)));
    if (!counts) return nullptr;
    table->free = {counts, counts_per_table};
  }
  return std::exchange(table->free, table->free.subspan(size)).data();
}

}  // namespace

SkipCount* SkipCounts::take_count(std::uint64_t kind) {
  const auto guard = lock_current_tables();
  if (destination_ == counts_destination) return count_;
  SkipCount* count = take_counts(1);
  if (!count) return nullptr;
  count->kind = kind;
  file_ = &table->file;
  count_ = count;
  destination_ = counts_destination;
  return count;
}

void SkipCounts::start() {
  const auto reset_in_child = [] {
    table = nullptr;
    pending_by_engine.clear();
    table_lock.unlock();
  };
  pthread_atfork([] { table_lock.lock(); }, [] { table_lock.unlock(); }, reset_in_child);
  std::atexit([] {
    const std::scoped_lock guard(table_lock);
    for (SkipTable* each = table; each; each = each->earlier) each->file.flush();
  });
}

void SkipCounts::add(std::uint64_t kind, std::int64_t duration_ns) {
  SkipCount* count = destination_ == Destination::current() ? count_.load() : take_count(kind);
  if (!count) return;
  std::atomic_ref(count->total_ns).fetch_add(std::max<std::int64_t>(duration_ns, 0), std::memory_order_relaxed);
  std::atomic_ref(count->steps).fetch_add(1, std::memory_order_relaxed);
  if (file_.load()->is_shared()) return;
  const std::scoped_lock guard(table_lock);
  file_.load()->flush_if_cheap();
}

void skip_request(const Request& request) {
  const auto guard = lock_current_tables();
  auto& [pending, its_table] = pending_by_engine[request.engine];
  if (!pending) {
    SkipCount* counts = take_counts(sizeof(PendingRequests) / sizeof(SkipCount));
    if (!counts) return;
    pending = new (counts) PendingRequests;
    its_table = table;
  }
  const Request latest = within_limits(request);
  *pending = {.engine = latest.engine,
              .requests = pending->requests + 1,
              .all_prompt_tokens = pending->all_prompt_tokens + latest.prompt_tokens,
              .all_generated_tokens = pending->all_generated_tokens + latest.generated_tokens,
              .arrival_ns = latest.arrival_ns,
              .first_token_ns = latest.first_token_ns,
              .end_ns = latest.end_ns,
              .prompt_tokens = latest.prompt_tokens,
              .cached_tokens = latest.cached_tokens,
              .generated_tokens = latest.generated_tokens,
              .is_aborted = latest.is_aborted ? 1 : 0};
  its_table->file.flush_if_cheap();
}

RequestTotals take_skipped_requests(std::uint64_t engine) {
  const auto guard = lock_current_tables();
  const auto found = pending_by_engine.find(engine);
  if (found == pending_by_engine.end()) return {};
  const auto [pending, its_table] = found->second;
  if (!pending || pending->requests == 0) return {};
  const PendingRequests taken = std::exchange(*pending, {});
  its_table->file.flush();
  return {taken.requests, taken.all_prompt_tokens, taken.all_generated_tokens};
}

std::optional<Request> latest_request_in(const PendingRequests& pending) {
  if (pending.requests <= 0) return std::nullopt;
  Request latest = within_limits({pending.engine,
                                  pending.arrival_ns,
                                  pending.first_token_ns,
                                  pending.end_ns,
                                  pending.prompt_tokens,
                                  pending.cached_tokens,
                                  pending.generated_tokens,
                                  pending.is_aborted != 0,
                                  {pending.requests - 1, pending.all_prompt_tokens, pending.all_generated_tokens}});
  latest.skipped.prompt_tokens -= latest.prompt_tokens;
  latest.skipped.generated_tokens -= latest.generated_tokens;
  return within_limits(latest);
}

}  // namespace layerprof::recording
