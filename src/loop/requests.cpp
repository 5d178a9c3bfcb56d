#include "requests.hpp"

#include <utility>

#include "autokernel/loop/prompt.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

Usage usage_of(const Reply& reply) {
  if (!reply.tokens) return {.cost_usd = reply.cost_usd, .is_estimate = reply.is_estimate};
  const TokenCounts& tokens = *reply.tokens;
  return {tokens.input,  tokens.cache_read, tokens.cache_write,
          tokens.output, reply.cost_usd,    reply.is_estimate};
}

bool is_unanswered(Reply::Kind kind) {
  using enum Reply::Kind;
  return kind == exhausted || kind == prompt_too_long || kind == rejected || kind == over_budget;
}

std::optional<Status> failure_of(Reply::Kind kind) {
  if (kind == Reply::Kind::complete) return std::nullopt;
  return kind == Reply::Kind::refused ? Status::refused : Status::model_error;
}

}  // namespace

std::future<Answer> request_reply(const Lab& lab, Provider& provider, Conversation& conversation,
                                  Prompt prompt) {
  return std::async(std::launch::async,
                    [&provider, &conversation, prompt = std::move(prompt),
                     folder = pending_folder(lab.run().folder, conversation.slot()),
                     notice = lab.observer().notice] {
                      const JournalRoom room(folder);
                      const Stopwatch watch;
                      Answer answer{provider.ask(prompt, notice)};
                      answer.took = watch.elapsed();
                      Reply& reply = answer.reply;
                      answer.was_received = !is_unanswered(reply.kind) || reply.cost_usd > 0;
                      if (answer.was_received) {
                        conversation.receive({prompt.joined(), std::exchange(reply.text, {}),
                                              failure_of(reply.kind), reply.detail},
                                             usage_of(reply), answer.took);
                      }
                      return answer;
                    });
}

std::future<Digest> request_digest(const Lab& lab, Provider& helper) {
  const Run& run = lab.run();
  return std::async(std::launch::async,
                    [&helper, asked = digest_prompt(run), digest = run.digest, folder = run.folder,
                     notice = lab.observer().notice]() mutable {
                      const Reply reply = helper.ask(asked.prompt, notice);
                      digest.usage += usage_of(reply);
                      if (reply.kind == Reply::Kind::complete && !trim(reply.text).empty()) {
                        digest.through = asked.through;
                        digest.text = shorten(printable(trim(reply.text)), kDigestBytes);
                      } else {
                        notice(fmt::format("Going on without a new digest from {}. {}",
                                           helper.model(), reply.detail));
                      }
                      write_digest(folder, digest);
                      return digest;
                    });
}

}  // namespace autokernel
