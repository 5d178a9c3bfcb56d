#pragma once

#include <memory>

#include "autokernel/model/provider.hpp"

// The providers behind make_provider, which has checked the options.
namespace autokernel::model {

std::unique_ptr<Provider> make_anthropic_provider(const ProviderOptions& options);
std::unique_ptr<Provider> make_openai_provider(const ProviderOptions& options);
std::unique_ptr<Provider> make_command_provider(const ProviderOptions& options);
std::unique_ptr<Provider> make_files_provider(const ProviderOptions& options);
std::unique_ptr<Provider> make_steps_provider(const ProviderOptions& options);

}  // namespace autokernel::model
