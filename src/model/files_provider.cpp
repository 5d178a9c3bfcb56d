#include <algorithm>
#include <mutex>
#include <regex>
#include <vector>

#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"
#include "providers.hpp"

namespace autokernel::model {
namespace {

/// What editors, merges, downloads and file managers leave beside a reply.
bool is_leftover(const fs::path& path) {
  static const std::regex pattern(
      R"([.#~].*|.*(~|\.(bak|backup|orig|old|rej|save|sw.|te?mp|part|partial|crdownload)\d*)"
      R"(|:zone\.identifier)|thumbs\.db|desktop\.ini)",
      std::regex::icase);
  return std::regex_match(path.filename().string(), pattern);
}

/// With numbers padded, so that 2.md comes before 10.md.
std::string sorting_key(const fs::path& path) {
  constexpr std::size_t kDigits = 24;
  const std::string stem =
      path.extension().string().find_first_of("0123456789") == 1 ? path.filename() : path.stem();
  std::string key;
  for (std::size_t at = 0; at < stem.size();) {
    const std::size_t end = std::min(stem.find_first_not_of("0123456789", at), stem.size());
    key +=
        end == at ? stem.substr(at, 1) : fmt::format("{:0>{}}", stem.substr(at, end - at), kDigits);
    at = std::max(end, at + 1);
  }
  return key + '\0' + path.filename().string();
}

std::vector<fs::path> reply_files(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    std::error_code ignored;
    if (entry.is_regular_file(ignored) && !is_leftover(entry.path())) {
      files.push_back(entry.path());
    }
  }
  if (error) {
    throw Error("cannot read the folder {}: {}. Give --replies a folder with a file per reply.",
                folder.string(), error.message());
  }
  std::ranges::sort(files, {}, sorting_key);
  return files;
}

class FilesProvider : public Provider {
 public:
  explicit FilesProvider(const ProviderOptions& options)
      : model_(options.model.empty() ? "files" : options.model),
        folder_(options.replies),
        used_(std::max(options.replies_used, 0)) {}

  std::string model() const override { return model_; }
  bool knows_cost() const override { return false; }

  void verify() override {
    if (reply_files(folder_).empty()) {
      throw Error("{} holds no replies. Put a file per reply in it.", folder_.string());
    }
  }

  Reply ask(const Prompt&, const Notice&) override {
    throw_if_stopped();
    const std::optional<fs::path> file = take_next();
    if (!file) return {Reply::Kind::exhausted, "", "every reply in the folder has been used"};
    try {
      return {Reply::Kind::complete, read_text(*file, kReplyLimitBytes)};
    } catch (const Error& error) {
      return {Reply::Kind::failed, "", single_line(error.what())};
    }
  }

 private:
  /// Lists the folder each time, so replies may be added during a run.
  std::optional<fs::path> take_next() {
    const std::lock_guard lock(mutex_);
    const std::vector<fs::path> files = reply_files(folder_);
    return used_ < files.size() ? std::optional(files[used_++]) : std::nullopt;
  }

  std::string model_;
  fs::path folder_;
  std::mutex mutex_;
  std::size_t used_;
};

}  // namespace

std::unique_ptr<Provider> make_files_provider(const ProviderOptions& options) {
  return std::make_unique<FilesProvider>(options);
}

}  // namespace autokernel::model
