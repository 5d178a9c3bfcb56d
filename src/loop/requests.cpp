#include "autokernel/loop/requests.hpp"

#include "autokernel/loop/prompt.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

Usage usage_of(const Reply& reply) {
  if (!reply.tokens) return {.cost_usd = reply.cost_usd};
  const TokenCounts& tokens = *reply.tokens;
  return {tokens.input, tokens.cache_read, tokens.cache_write, tokens.output, reply.cost_usd};
}

std::optional<Status> failure_of(Reply::Kind kind) {
  if (kind == Reply::Kind::complete) return std::nullopt;
  return kind == Reply::Kind::refused ? Status::refused : Status::model_error;
}

}  // namespace

std::future<Answer> request_reply(const Lab& lab, Provider& provider, Conversation& conversation,
                                  Prompt prompt, bool can_shorten) {
  return std::async(
      std::launch::async, [&provider, &conversation, can_shorten, prompt = std::move(prompt),
                           folder = pending_folder(lab.run().folder, conversation.slot()),
                           notice = lab.observer().notice] {
        const JournalRoom room(folder);
        const Stopwatch watch;
        const Reply reply = provider.ask(prompt, notice);
        const bool is_void = reply.kind == Reply::Kind::exhausted ||
                             (reply.kind == Reply::Kind::prompt_too_long && can_shorten);
        const Answer answer{reply.kind, !is_void, reply.cost_usd, watch.elapsed()};
        if (answer.was_received) {
          conversation.receive({prompt.joined(), reply.text, failure_of(reply.kind), reply.detail},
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
