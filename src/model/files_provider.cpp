#include <algorithm>
#include <mutex>
#include <vector>

#include "autokernel/model/providers.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel::model {
namespace {

/// In name order, without what editors and file managers leave behind.
std::vector<fs::path> reply_files(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename().string();
    std::error_code ignored;
    if (entry.is_regular_file(ignored) && !name.starts_with('.') && !name.ends_with('~')) {
      files.push_back(entry.path());
    }
  }
  if (error) {
    throw Error("cannot read the folder {}: {}. Give --replies a folder with a file per reply.",
                folder.string(), error.message());
  }
  std::ranges::sort(files);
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
