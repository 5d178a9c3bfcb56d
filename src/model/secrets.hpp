#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace autokernel::model {

/// Keeps the environment's keys, those in *_API_KEY and *_AUTH_TOKEN, out of other programs' words.
class Secrets {
 public:
  Secrets();

  /// One short, printable line with no key and no long piece of one.
  std::string safe_message(std::string_view words) const;

  /// `reply` with no key. A short placeholder key such as "none" stays, since code may spell it.
  std::string safe_reply(std::string reply) const;

 private:
  std::vector<std::string> keys_;
};

}  // namespace autokernel::model
