#include "secrets.hpp"

#include <algorithm>

#include "autokernel/support/process.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel::model {
namespace {

constexpr std::string_view kKeyMask = "[key]";
constexpr std::size_t kShortestKeyBytes = 4;
constexpr std::size_t kTellingBytes = 12;  ///< So much of a key does not turn up by chance.
constexpr std::size_t kMessageLimitBytes = 400;
constexpr std::size_t kMessageScanBytes = 64 << 10;

/// Works on pieces, because servers echo keys cut short, wrapped or with a character escaped.
std::string mask_pieces(std::string_view text, std::string_view key) {
  const std::size_t width = std::min(key.size(), kTellingBytes);
  std::string result;
  std::size_t masked_until = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (at + width <= text.size() && key.find(text.substr(at, width)) != std::string_view::npos) {
      if (at >= masked_until) result += kKeyMask;
      masked_until = at + width;
    }
    if (at >= masked_until) result += text[at];
  }
  return result;
}

}  // namespace

Secrets::Secrets() {
  for (const std::string& variable : environment_where(names_key)) {
    const std::string_view key = trim(std::string_view(variable).substr(variable.find('=') + 1));
    if (key.size() >= kShortestKeyBytes) keys_.emplace_back(key);
  }
}

std::string Secrets::safe_message(std::string_view words) const {
  std::string message(words.substr(0, kMessageScanBytes));
  for (const std::string& key : keys_) message = mask_pieces(message, key);
  return shorten(single_line(message), kMessageLimitBytes);
}

std::string Secrets::safe_reply(std::string reply) const {
  for (const std::string& key : keys_) {
    if (key.size() >= kTellingBytes) reply = replace_all(reply, key, kKeyMask);
  }
  return reply;
}

}  // namespace autokernel::model
