#include "progress.hpp"

#include <cmath>
#include <iomanip>
#include <iostream>

#include "message.hpp"
#include "platform/terminal.hpp"

namespace falconet::cli {

Progress::Progress(size_t total, std::string_view noun, std::string_view phase)
    : total_(total), noun_(noun), phase_(phase), is_terminal_(platform::stderr_is_terminal()) {}

void Progress::advance() {
  constexpr std::chrono::seconds between_lines(5);
  const Clock::time_point now = Clock::now();
  const double seconds = std::chrono::duration<double>(now - start_).count();
  const double rate = static_cast<double>(++done_) / seconds;
  std::string line =
      concat(phase_, phase_.empty() ? "" : ": ", done_, " of ", counted(total_, noun_), ", ",
             std::fixed, std::setprecision(1), rate, " a second");
  if (done_ < total_) {
    line += concat(", ", std::llround(static_cast<double>(total_ - done_) / rate), " s left");
  }
  clear();
  if (is_terminal_ && done_ < total_) {
    std::cerr << line;
    is_shown_ = true;
  } else if (done_ == total_ || now - last_line_ >= between_lines) {
    notice(line);
    last_line_ = now;
  }
}

void Progress::clear() {
  if (is_shown_) std::cerr << "\r\x1b[K";
  is_shown_ = false;
}

}  // namespace falconet::cli
