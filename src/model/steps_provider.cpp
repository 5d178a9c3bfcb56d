#include <functional>

#include "autokernel/conversation/plain_text.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"
#include "providers.hpp"

namespace autokernel::model {
namespace {

/// A conversation is a folder: 01.prompt.md, 01.reply.md, 02.prompt.md and so on.
class StepsProvider : public Provider {
 public:
  explicit StepsProvider(const ProviderOptions& options)
      : model_(options.model.empty() ? "steps" : options.model), folder_(options.steps) {}

  std::string model() const override { return model_; }
  bool knows_cost() const override { return false; }

  void verify() override {
    if (std::error_code error; fs::exists(folder_, error) && !fs::is_directory(folder_, error)) {
      throw Error("{} is not a folder. Give --steps a folder, which may be new.", folder_.string());
    }
  }

  bool holds_reply(const Prompt& prompt) const override {
    std::error_code missing;
    return fs::exists(file_of(prompt, prompt.turns.size(), "prompt"), missing) &&
           fs::exists(file_of(prompt, prompt.turns.size(), "reply"), missing);
  }

  Reply ask(const Prompt& prompt, const Notice& notice) override {
    throw_if_stopped();
    // The name comes from a journal, which may be somebody else's.
    if (prompt.name.empty() || prompt.name.find_first_of("/.") != std::string::npos) {
      return {Reply::Kind::failed, "", "the conversation's name cannot be a folder's"};
    }
    refuse_link(folder_ / prompt.name);
    const auto file = std::bind_front(&StepsProvider::file_of, this, std::cref(prompt));
    const auto supply = [](const fs::path& path, const std::string& text) {
      if (std::error_code error; !fs::exists(path, error)) write_file(path, text);
    };
    // The earlier files are missing if the conversation began elsewhere.
    const std::vector<Turn>& turns = prompt.turns;
    supply(file(0, "prompt"), opening_text(prompt));
    for (std::size_t index = 0; index < turns.size(); ++index) {
      supply(file(index, "reply"), reply_text(turns[index]));
      supply(file(index + 1, "prompt"), answer_text(turns[index]));
    }

    const fs::path path = file(turns.size(), "reply");
    Reply reply;
    try {
      refuse_link(path);
      if (std::error_code error; fs::exists(path, error)) {
        // A chat window shows spaces as ones that do not break, and they are copied so.
        reply.text = replace_all(read_text(path, kReplyLimitBytes), "\u00A0", " ");
      }
    } catch (const Error& error) {
      notice(single_line(error.what()));
    }
    if (trim(reply.text).empty()) return {Reply::Kind::awaited, "", path.string()};
    if (!prompt.tools.empty()) reply.turn = read_turn(reply.text);
    return reply;
  }

 private:
  fs::path file_of(const Prompt& prompt, std::size_t turns_before, const char* kind) const {
    return folder_ / prompt.name / fmt::format("{:02}.{}.md", turns_before + 1, kind);
  }

  std::string model_;
  fs::path folder_;
};

}  // namespace

std::unique_ptr<Provider> make_steps_provider(const ProviderOptions& options) {
  return std::make_unique<StepsProvider>(options);
}

}  // namespace autokernel::model
