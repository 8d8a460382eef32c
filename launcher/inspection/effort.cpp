#include "launcher/inspection/effort.h"

#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>
#include <sstream>

#include "tracer/base/file_descriptor.h"

namespace oddrank {
namespace {

using SocketBytes = std::map<std::string, std::uint64_t>;

void add_socket(const nlmsghdr& message, SocketBytes& sockets) {
  const auto* socket = static_cast<const inet_diag_msg*>(NLMSG_DATA(&message));
  std::size_t left = message.nlmsg_len - NLMSG_LENGTH(sizeof *socket);
  for (const auto* part = reinterpret_cast<const rtattr*>(socket + 1); RTA_OK(part, left);
       part = RTA_NEXT(part, left)) {
    if (part->rta_type != INET_DIAG_INFO) continue;
    tcp_info info{};
    std::memcpy(&info, RTA_DATA(part), std::min<std::size_t>(RTA_PAYLOAD(part), sizeof info));
    sockets["socket:[" + std::to_string(socket->idiag_inode) + "]"] = info.tcpi_bytes_acked + info.tcpi_bytes_received;
  }
}

// /proc counts the bytes of read and write, but not those of send and recv. The keys are as in /proc/PID/fd.
SocketBytes read_tcp_counters() {
  SocketBytes sockets;
  std::vector<nlmsghdr> buffer(4096);
  for (const int family : {AF_INET, AF_INET6}) {
    const FileDescriptor kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
    const struct {
      nlmsghdr header;
      inet_diag_req_v2 body;
    } request{{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP, 0, 0},
              {static_cast<__u8>(family), IPPROTO_TCP, 1U << (INET_DIAG_INFO - 1), 0, ~0U, {}}};
    for (bool has_more = send(kernel.get(), &request, sizeof request, 0) > 0; has_more;) {
      const ssize_t received = recv(kernel.get(), buffer.data(), buffer.size() * sizeof(nlmsghdr), 0);
      has_more = received > 0;
      std::size_t left = has_more ? static_cast<std::size_t>(received) : 0;
      for (nlmsghdr* message = buffer.data(); has_more && NLMSG_OK(message, left);
           message = NLMSG_NEXT(message, left)) {
        has_more = message->nlmsg_type == SOCK_DIAG_BY_FAMILY;
        if (has_more) add_socket(*message, sockets);
      }
    }
  }
  return sockets;
}

std::uint64_t bytes_of(const Process& process, const SocketBytes& sockets) {
  std::istringstream counters(process.read("io"));
  std::uint64_t total = 0;
  std::string name;
  // The disk's counters also grow when a rank only wakes to log its stack, so of those only bulk reading counts.
  constexpr std::uint64_t kPagingDiscount = 4096;
  for (std::uint64_t bytes = 0; counters >> name >> bytes;)
    total += name == "rchar:" || name == "wchar:" ? bytes : name == "read_bytes:" ? bytes / kPagingDiscount : 0;
  for (const auto& [number, file] : process.open_files()) total += sockets.contains(file) ? sockets.at(file) : 0;
  return total;
}

}  // namespace

Effort::Effort(const Processes& processes, const std::set<pid_t>& launchers, Nanoseconds now) : time_(now) {
  const SocketBytes sockets = read_tcp_counters();
  for (const Process& process : processes) {
    const std::optional<ProcessInfo> info = read_process_info(process.pid);
    if (info && !info->has_ended())
      counters_[process.pid] = {info->cpu_ticks, launchers.contains(process.pid) ? 0 : bytes_of(process, sockets)};
  }
}

double Effort::seconds_since(const Effort& earlier) const {
  return std::max(static_cast<double>(time_ - earlier.time_) / kSecond, 1.0);
}

// A socket that has been closed makes the difference wrap round, which counts too.
bool Effort::has_moved_data_since(const Effort& earlier, pid_t process) const {
  constexpr double kIdleBytesPerSecond = 512;
  return counters_.contains(process) && earlier.counters_.contains(process) &&
         static_cast<double>(counters_.at(process).bytes - earlier.counters_.at(process).bytes) >
             kIdleBytesPerSecond * seconds_since(earlier);
}

std::set<pid_t> Effort::at_work_since(const Effort& earlier) const {
  constexpr double kIdleShareOfCore = 0.03;
  const double most_ticks = kIdleShareOfCore * seconds_since(earlier) * static_cast<double>(sysconf(_SC_CLK_TCK));
  std::set<pid_t> at_work;
  for (const auto& [pid, now] : counters_) {
    const auto then = earlier.counters_.find(pid);
    if (then == earlier.counters_.end() || static_cast<double>(now.ticks - then->second.ticks) > most_ticks ||
        has_moved_data_since(earlier, pid))
      at_work.insert(pid);
  }
  return at_work;
}

}  // namespace oddrank
