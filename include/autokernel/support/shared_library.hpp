#pragma once

#include <memory>
#include <string>

namespace autokernel {

/// A library opened at run time, so that the binary starts where it is missing.
class SharedLibrary {
 public:
  SharedLibrary() = default;
  explicit SharedLibrary(const std::string& path);

  bool is_open() const { return handle_ != nullptr; }
  const std::string& failure() const { return failure_; }

  /// Where the loader found it.
  std::string path() const;

  /// Null if there is no such symbol.
  void* find(const std::string& name) const;

  /// Throws Error if there is no such symbol.
  template <typename Pointer>
  Pointer need(const char* name) const {
    return reinterpret_cast<Pointer>(need_address(name));
  }

 private:
  struct Closer {
    void operator()(void* handle) const;
  };

  void* need_address(const char* name) const;

  std::unique_ptr<void, Closer> handle_;
  std::string failure_;
};

}  // namespace autokernel
