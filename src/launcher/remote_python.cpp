#include "src/launcher/remote_python.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <random>
#include <regex>

#include "collectors/posix/clock.h"
#include "collectors/posix/local_socket.h"
#include "collectors/posix/processes.h"
#include "collectors/recording/writer/destination.h"
#include "layerprof/base/error.h"
#include "src/base/installation.h"
#include "src/base/pipe.h"

namespace layerprof {
namespace {

namespace fs = std::filesystem;

constexpr int first_minor_version = 14;
constexpr std::int64_t max_connect_ns = 5'000'000'000;

// The script removes itself. It must not raise, because Python would print the error in the program's output.
constexpr std::string_view script_text = R"(def _start(script, shim, address):
    try:
        import os
        os.unlink(script)
        path = os.path.join(os.fsdecode(shim), "remote_start.py")
        with open(path, "rb") as source:
            code = compile(source.read(), path, "exec")
        exec(code, dict(__name__="layerprof_attach", __file__=path, address=address))
    except Exception:
        pass
_start(*map(bytes.fromhex, ("{}", "{}", "{}")))
)";

// The second Python prints the cause of a failure, and exits with 3 if that is a missing permission.
constexpr const char* caller_text = R"(import sys
try:
    sys.remote_exec(int(sys.argv[1]), sys.argv[2])
except Exception as error:
    print(error)
    causes = error, error.__cause__, error.__context__
    sys.exit(3 if any(isinstance(each, PermissionError) for each in causes) else 1)
)";
constexpr int no_permission_status = 3;

// Returns the minor version of the CPython that the process has loaded, from the names of its files.
int minor_version_of(pid_t process) {
  static const std::regex name(R"(/(lib)?python3\.(\d\d?)(t?)[^/]*$)");
  std::ifstream mappings(process_folder(process) / "maps");
  for (std::string line; std::getline(mappings, line);) {
    std::smatch match;
    if (line.find("python3.") == std::string::npos || !std::regex_search(line, match, name)) continue;
    if (match[3] == "t") throw Error("The process runs a free-threaded build of CPython, which is not supported.");
    return std::stoi(match[2]);
  }
  throw Error("The process does not run CPython.");
}

uid_t user_of(pid_t process) {
  uid_t real = 0;
  uid_t effective = 0;
  std::istringstream(status_field(process, "Uid")) >> real >> effective;
  return effective;
}

bool shares_namespace(pid_t process, const char* name) {
  std::error_code ignored;
  return fs::read_symlink(process_folder(process) / "ns" / name, ignored) ==
         fs::read_symlink(fs::path("/proc/self/ns") / name, ignored);
}

void check_reachable(pid_t process) {
  if (!shares_namespace(process, "mnt") || !shares_namespace(process, "net") || !shares_namespace(process, "pid"))
    throw Error("The process is in a container or has namespaces of its own. Run layerprof inside them.");
  if (recording::seccomp_level((process_folder(process) / "status").c_str()) > recording::seccomp_level())
    throw Error("The process has a seccomp filter, which might kill it for connecting to layerprof.");
}

// The program of another user's process is never run, because it would get this user's permissions.
std::string interpreter_for(pid_t process, int minor_version) {
  std::error_code ignored;
  const fs::path program = fs::read_symlink(process_folder(process) / "exe", ignored);
  const std::string name = fmt::format("python3.{}", minor_version);
  return user_of(process) == geteuid() && program.filename() == name ? program.string() : name;
}

std::string hex_of(std::string_view bytes) {
  return fmt::format("{:02x}", fmt::join(std::vector<unsigned char>(bytes.begin(), bytes.end()), ""));
}

// Returns the path of a script that only the process's user can read or change.
std::string write_script(pid_t process, const std::string& address) {
  std::string path = (fs::temp_directory_path() / "layerprof-attach-XXXXXX").string();
  const Descriptor file(mkstemp(path.data()));
  const std::string text =
      fmt::format(script_text, hex_of(path), hex_of(python_shim_folder().string()), hex_of(address));
  if (file.get() >= 0 && write(file.get(), text.data(), text.size()) == std::ssize(text) &&
      fchown(file.get(), user_of(process), -1) == 0)
    return path;
  const std::string cause = std::strerror(errno);
  unlink(path.c_str());
  throw Error(fmt::format("The script {} could not be given to the process's user: {}.", path, cause));
}

std::string missing_permission() {
  int scope = 0;
  std::ifstream("/proc/sys/kernel/yama/ptrace_scope") >> scope;
  return fmt::format(
      "Writing to the process needs CAP_SYS_PTRACE{}. Run layerprof as root, or the container with --cap-add "
      "SYS_PTRACE.",
      scope > 0 ? fmt::format(", because kernel.yama.ptrace_scope is {}", scope) : "");
}

void request_execution(pid_t process, const std::string& python, const std::string& script) {
  constexpr int not_found_status = 127;
  const std::string id = std::to_string(process);
  Pipe output;
  const pid_t caller = fork();
  if (caller == 0) {
    output.redirect(STDOUT_FILENO);
    output.redirect(STDERR_FILENO);
    execlp(python.c_str(), python.c_str(), "-I", "-S", "-c", caller_text, id.c_str(), script.c_str(), nullptr);
    _exit(not_found_status);
  }
  std::string cause = output.read_to_end();
  int status = -1;
  waitpid(caller, &status, 0);
  if (status == 0) return;
  unlink(script.c_str());
  if (WIFEXITED(status) && WEXITSTATUS(status) == no_permission_status) throw Error(missing_permission());
  if (WIFEXITED(status) && WEXITSTATUS(status) == not_found_status)
    throw Error(fmt::format("{} could not be run. Give --python an interpreter of the process's version.", python));
  cause.erase(cause.find_last_not_of(".\n") + 1);
  throw Error(fmt::format("sys.remote_exec() of {} failed: {}.", python, cause.substr(cause.rfind('\n') + 1)));
}

}  // namespace

PythonChannel connect_to_python(pid_t process, const std::string& python, const InterruptibleWait& wait) {
  const int minor_version = minor_version_of(process);
  if (minor_version < first_minor_version) {
    throw Error(fmt::format("The process runs CPython 3.{}, and only 3.{} or later can load code while it runs.",
                            minor_version, first_minor_version));
  }
  check_reachable(process);
  std::random_device random;
  const std::string address = fmt::format("layerprof-attach-{:08x}{:08x}", random(), random());
  const Descriptor listener = listen_locally(address);
  // If the process does not run the script in time, the script stays. The process may still run it later, and then
  // finds nothing to connect to. A missing file would make it print an error, and another user could take that name.
  request_execution(process, python.empty() ? interpreter_for(process, minor_version) : python,
                    write_script(process, address));
  std::optional<Descriptor> connection;
  wait.until(recording::now_ns() + max_connect_ns, [&] {
    Descriptor accepted(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (accepted.get() >= 0 && peer_of(accepted.get()).pid == process) connection.emplace(std::move(accepted));
    return connection || !is_alive(process);
  });
  if (connection) return PythonChannel(std::move(*connection));
  throw Error(
      "The process did not load layerprof within 5 s. Either its main thread ran no Python code in that time, or its "
      "user cannot read layerprof's files.");
}

}  // namespace layerprof
