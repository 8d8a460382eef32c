#include "launcher/source_line.h"

#include <sys/stat.h>

#include <fstream>

namespace oddrank {

std::string read_source_line(const Frame& frame, Nanoseconds run_started_unix) {
  constexpr off_t kLargestSource = 16 << 20;
  constexpr std::size_t kLongestLine = 120;
  struct stat status {};
  if (stat(frame.file.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_size > kLargestSource ||
      static_cast<Nanoseconds>(status.st_mtim.tv_sec) * kSecond + static_cast<Nanoseconds>(status.st_mtim.tv_nsec) >
          run_started_unix) {
    return "";
  }
  std::ifstream stream(frame.file);
  std::string line;
  for (int number = 0; number < frame.line; ++number) {
    if (!std::getline(stream, line)) return "";
  }
  line.erase(line.find_last_not_of(" \t\r") + 1);
  line.erase(0, line.find_first_not_of(" \t"));
  return line.size() > kLongestLine ? line.substr(0, kLongestLine) + " ..." : line;
}

}  // namespace oddrank
