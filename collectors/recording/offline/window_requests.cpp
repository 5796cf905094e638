#include "collectors/recording/offline/window_requests.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>

#include "collectors/posix/clock.h"
#include "collectors/posix/local_socket.h"
#include "layerprof/base/error.h"

namespace layerprof::recording {
namespace {

// A client that is stopped must not keep the hooks of a paused job busy for ever. Copying a window takes seconds.
constexpr std::int64_t max_copying_ns = 300'000'000'000;
constexpr std::size_t max_clients = 64;

std::string socket_name(std::uint64_t run) { return fmt::format("layerprof-windows-{}", run); }

}  // namespace

WindowServer::WindowServer(std::uint64_t run, Schedule& schedule)
    : schedule_(schedule), listener_(listen_locally(socket_name(run))) {}

void WindowServer::add_descriptors(std::vector<pollfd>& descriptors) const {
  descriptors.push_back({listener_->get(), POLLIN});
  for (const Client& client : clients_) descriptors.push_back({client.connection.get(), POLLIN});
}

std::int64_t WindowServer::latest_end_ns() const {
  std::int64_t until_ns = 0;
  for (const Client& client : clients_) until_ns = std::max(until_ns, client.state.until_ns);
  return until_ns;
}

// Returns whether the client stays.
bool WindowServer::answer(Client& client) {
  WindowRequest request;
  WindowState& state = client.state;
  const ssize_t size = recv(client.connection.get(), &request, sizeof request, MSG_DONTWAIT);
  if (size < 0 && errno == EAGAIN) return state.until_ns == 0 || now_ns() < state.until_ns + max_copying_ns;
  if (size != sizeof request || (request.duration_ns > 0) != (state.until_ns == 0)) return false;
  if (request.duration_ns > 0) {
    client.request = request;
    state.from_ns = now_ns();
    state.until_ns = state.from_ns + std::min(request.duration_ns, max_time_ns - state.from_ns);
    const auto detail = std::ranges::max_element(clients_, {}, [](auto& each) { return each.request.detail; });
    schedule_.request_window(latest_end_ns(), request.budget_bytes, detail->request.detail);
    client.first_window = schedule_.window_changes();
  } else {
    state.until_ns = std::min(state.until_ns, now_ns());
    schedule_.end_requested_window_at(latest_end_ns());
  }
  state.busy_until_ns = schedule_.has_awaited_steps() ? max_time_ns : schedule_.extended_until_ns();
  state.stride = schedule_.stride();
  return send(client.connection.get(), &state, sizeof state, MSG_DONTWAIT | MSG_NOSIGNAL) == sizeof state;
}

void WindowServer::serve() {
  if (Descriptor connection(accept4(listener_->get(), nullptr, nullptr, SOCK_CLOEXEC));
      connection.get() >= 0 && peer_of(connection.get()).uid == geteuid() && clients_.size() < max_clients)
    clients_.push_back({std::move(connection)});
  for (auto client = clients_.begin(); client != clients_.end();) {
    if (answer(*client)) {
      ++client;
      continue;
    }
    const bool had_window = client->state.until_ns != 0;
    client = clients_.erase(client);
    if (!had_window) continue;
    latest_end_ns() == 0 ? schedule_.release_window() : schedule_.end_requested_window_at(latest_end_ns());
  }
}

std::uint32_t WindowServer::oldest_needed_window() const {
  std::uint32_t oldest = schedule_.window_changes() + 1;
  for (const Client& client : clients_) {
    if (client.first_window != 0) oldest = std::min(oldest, client.first_window);
  }
  return oldest;
}

std::optional<WindowClient> WindowClient::connect(std::uint64_t run) {
  Descriptor connection = connect_locally(socket_name(run));
  if (connection.get() < 0) return std::nullopt;
  const ucred peer = peer_of(connection.get());
  if (peer.uid != geteuid()) {
    throw Error(
        fmt::format("only the job's own user may capture it; run this as user {0}, as with sudo -u '#{0}'", peer.uid));
  }
  return WindowClient(std::move(connection), peer.pid);
}

std::optional<WindowState> WindowClient::ask(const WindowRequest& request) const {
  constexpr int max_wait_ms = 10'000;  // The server does not answer while it waits for the disk.
  WindowState state;
  pollfd answer{connection_.get(), POLLIN};
  if (send(connection_.get(), &request, sizeof request, MSG_NOSIGNAL) != sizeof request ||
      poll(&answer, 1, max_wait_ms) <= 0 || recv(connection_.get(), &state, sizeof state, 0) != sizeof state)
    return std::nullopt;
  return state;
}

bool WindowClient::has_ended() const {
  pollfd connection{connection_.get(), 0};
  return poll(&connection, 1, 0) > 0;
}

}  // namespace layerprof::recording
