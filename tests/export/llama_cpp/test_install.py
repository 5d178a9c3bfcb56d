"""test_install.py AUTOKERNEL: installs an export into the made-up checkout in tree/."""

import json
import os
import pathlib
import random
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest

TREE = pathlib.Path(__file__).parent / "tree"
CARD = 'A "card"'
WON = "8\t20\t512\t1\t0\t0\t0\t1e-5\t0.01" + "\t2\t1" * 11
TIED = "8\t20\t512\t3\t0\t0\t0\t1e-5\t0.01" + "\t2\t1.99" * 11
WON_IN_PLACE = "8\t20\t512\t1\t1\t0\t1\t1e-3\t0.01" + "\t2\t1" * 11
# Most of llama.cpp's rounds were interrupted, and the others show that it is the faster.
NOISY = "8\t20\t512\t8\t0\t0\t0\t1e-5\t0.01" + "\t2\t3" * 4 + "\t9\t3" * 7


def setUpModule():
    global scratch, export, checkout_module, timings_module
    scratch = tempfile.TemporaryDirectory(prefix="llama cpp ")
    export = pathlib.Path(scratch.name) / "fast"
    flags = "--target ggml-matvec --set type=q8_0 --kernel sm80 --rehearsal --no-bench --out"
    subprocess.run([AUTOKERNEL, "export", *flags.split(), export], check=True)
    sys.path.insert(0, str(export))
    checkout_module, timings_module = __import__("checkout"), __import__("timings")


def tearDownModule():
    scratch.cleanup()


def snapshot(root):
    return {p: (p.stat().st_mode, p.is_file() and p.read_bytes()) for p in root.rglob("*")}


def add_hook(root):
    checkout_module.Checkout(root).install(export, checkout_module.Served.by(export))


class Noise(unittest.TestCase):
    def timed(self, speed_ups, measure):
        """`measure` turns a true time and a round's number into what the clock showed."""
        rounds = [[[measure(us, i) for i in range(11)] for us in (x, 1)] for x in speed_ups]
        return [timings_module.Timing(CARD, None, 0, 0, *sides) for sides in rounds]

    def test_a_quiet_card_is_judged_by_its_medians(self):
        draw = random.Random(19)
        for measure in [
            lambda us, _: us * draw.uniform(0.99, 1.01),
            lambda us, i: us * draw.uniform(0.995, 1.005) * (1 + 0.02 * i),  # It warms up.
            lambda us, _: us * draw.uniform(0.99, 1.01) + (draw.random() < 0.05) * 5,
        ]:
            found = self.timed([0.9 + i / 1000 for i in range(300)], measure)
            self.assertEqual(timings_module.busy_cards(found), [])
            for timing in found:
                self.assertEqual(timing.is_won, timing.speed_up >= 1.03)

    def test_interruptions_make_no_wins_and_a_few_hide_none(self):
        draw = random.Random(19)
        for share, longest, is_busy in [(0.3, 0.35, False), (0.6, 5, True), (1, 5, True)]:

            def measure(us, _, share=share, longest=longest):
                return us + (draw.random() < share) * draw.uniform(0, longest)

            losses, wins = self.timed([0.95] * 500, measure), self.timed([1.4] * 500, measure)
            self.assertGreater(sum(timing.speed_up >= 1.03 for timing in losses), 5)
            self.assertLess(sum(timing.is_won for timing in losses), 5)
            self.assertEqual(timings_module.busy_cards(losses + wins), [CARD] * is_busy)
            self.assertEqual(all(timing.is_won for timing in wins), not is_busy)


class Install(unittest.TestCase):
    def setUp(self):
        self.home = pathlib.Path(tempfile.mkdtemp(dir=scratch.name))
        self.root = shutil.copytree(TREE, self.home / "llama.cpp")
        self.backend = self.root / "ggml/src/ggml-cuda"

    def install(self, *flags, code=0, timings=(WON,), cmake="", script=None):
        """With stand-ins for cmake and for the program that times the kernels."""
        programs = self.home / "fake/bin"
        programs.mkdir(parents=True, exist_ok=True)
        lines = "".join(f"{CARD}\t{line}\n" for line in timings)
        for name, text in {
            "cmake": cmake,
            "autokernel-time": f"printf '{lines}'",
        }.items():
            (programs / name).write_text(f'#!/bin/sh\necho "$@" >"$0.words"\n{text}\n')
            (programs / name).chmod(0o755)
        result = subprocess.run(
            [
                sys.executable,
                script or export / "install.py",
                self.root,
                "--build",
                programs.parent,
                *flags,
            ],
            env={"PATH": str(programs)},
            check=False,
            capture_output=True,
            text=True,
        )
        self.assertEqual(result.returncode, code, result.stdout + result.stderr)
        return result.stdout + result.stderr

    def edit(self, name, old, new):
        text = (self.backend / name).read_bytes()
        self.assertIn(old.encode(), text)
        (self.backend / name).write_bytes(text.replace(old.encode(), new.encode()))

    def expect_no_change(self, words, *flags, code=2, **options):
        before = snapshot(self.root)
        self.assertIn(words, self.install(*flags, code=code, **options))
        self.assertEqual(snapshot(self.root), before)

    def test_comes_out_byte_for_byte_however_the_files_were_saved(self):
        changes = [
            lambda text: text.replace(b"\n", b"\r\n"),
            lambda text: text.rstrip(),
            lambda text: text + b"\n\n",
            lambda text: b"\xef\xbb\xbf" + text,
            lambda text: text.replace("é".encode(), b"\xe9"),
            lambda text: text.replace(b"* ", b" * ").replace(b", ", b",\n\t"),
        ]
        draw = random.Random(19)
        for _ in range(20):
            for name in ["mmvq.cu", "mmq-few.cu", "CMakeLists.txt"]:
                text = (TREE / "ggml/src/ggml-cuda" / name).read_bytes()
                for change in draw.sample(changes, draw.randrange(4)):
                    text = change(text)
                (self.backend / name).write_bytes(text)
                (self.backend / name).chmod(draw.choice([0o644, 0o600, 0o755]))
            if draw.random() < 0.3:
                (self.backend / "mmq-few.cu").unlink()
            before = snapshot(self.root)
            for _ in range(draw.randint(1, 2)):
                add_hook(self.root)
                for path in self.backend.glob("*.cu"):
                    self.assertEqual(path.read_bytes().count(b"::takes("), 1)
            checkout_module.Checkout(self.root).remove()
            self.assertEqual(snapshot(self.root), before)

    def test_the_installed_copy_times_again_and_removes_itself_but_not_the_users_edits(self):
        stock = (self.backend / "mmvq.cu").read_bytes()
        self.install("--no-build")
        self.edit("mmvq.cu", "= true", "= 1")
        own = self.backend / "autokernel/install.py"
        self.install("--matrix", "Q8_0:7x768", script=own)
        self.assertRegex(
            (self.home / "fake/bin/autokernel-time.words").read_text(), "^8 4096 4096 .* 8 7 768$"
        )
        self.install("--remove", script=own)
        self.assertEqual((self.backend / "mmvq.cu").read_bytes(), stock.replace(b"= true", b"= 1"))
        self.assertFalse(own.parent.exists())

    def test_comes_out_after_a_pull_that_moved_the_hooked_file(self):
        self.edit("mmq-few.cu", "#else", "#else  // I may try autokernel.")
        (self.backend / "mmvq.cu").rename(self.home / "mmvq.cu")
        pulled = snapshot(self.root)
        (self.home / "mmvq.cu").rename(self.backend / "mmvq.cu")
        self.install("--no-build")
        (self.backend / "mmvq.cu").unlink()
        self.expect_no_change("does not fit")
        self.install("--remove")
        self.assertEqual(snapshot(self.root), pulled)

    def second_export(self):
        """The same files, renamed for another type."""
        second = shutil.copytree(export, self.home / "second")
        (second / "kernels/autokernel_q8_0").rename(second / "kernels/autokernel_q4_k")
        (second / "matrices.json").write_text('{"types":{"q4_k":12},"matrices":["q4_k:9x256"]}')
        return second / "install.py"

    def test_a_second_export_adds_to_the_first_and_a_failure_brings_the_first_back(self):
        self.install("--matrix", "q8_0:7x768")
        second = self.second_export()
        self.expect_no_change("has the earlier install", script=second, timings=[NOISY])
        self.expect_no_change("earlier install", script=second, cmake="kill -TERM $PPID", code=130)
        self.install(script=second)
        self.assertRegex(
            (self.home / "fake/bin/autokernel-time.words").read_text(), " 8 7 768 12 9 256$"
        )
        own = self.backend / "autokernel"
        libraries = (own / "hook/libraries.txt").read_text().split()
        self.assertEqual(libraries, ["autokernel_q8_0", "autokernel_q4_k"])
        self.assertEqual({path.name for path in own.glob("kernels/*")}, set(libraries))
        self.install(timings=[WON.replace("1e-5", "1")], code=1)
        self.assertFalse(own.exists())

    def test_an_interrupt_keeps_what_the_user_edited_during_the_build(self):
        source = self.backend / "mmvq.cu"
        edited = source.read_bytes() + b"// Mine.\n"
        self.install(cmake=f"echo '// Mine.' >>'{source}'; kill -TERM $PPID", code=130)
        self.assertEqual(source.read_bytes(), edited)
        self.assertFalse((self.backend / "autokernel").exists())

    def test_changes_nothing_in_a_tree_that_does_not_fit(self):
        for name, old, new in [
            ("mmvq.cu", "mul_mat_vec_q(ggml", "mul_mat_vec(ggml"),
            ("mmvq.cu", "ggml_tensor* out", "ggml_tensor* out, bool transposed"),
            ("mmvq.cu", "{  // Café.", "{ prepare();"),
            ("mmq-few.cu", "ggml_tensor* out", "ggml_tensor* out, bool transposed"),
            ("common.cuh", "* x_bias", "* up_bias"),
            ("common.cuh", "float newer_limit{7}", "float limits[2]"),
            ("common.cuh", "float newer_limit{7}", "float low = 0, high = 1"),
            ("CMakeLists.txt", "ggml-cuda", "ggml-gpu"),
        ]:
            with self.subTest(new):
                self.setUp()
                self.edit(name, old, new)
                before = snapshot(self.root)
                with self.assertRaisesRegex(checkout_module.Refusal, "does not fit"):
                    add_hook(self.root)
                self.assertEqual(snapshot(self.root), before)
        shutil.rmtree(self.root / "ggml")
        self.expect_no_change("Name the top folder")

    def test_leaves_alone_what_is_not_its_own(self):
        (self.backend / "autokernel").mkdir()
        self.expect_no_change("Move it away", "--remove")
        (self.backend / "autokernel").rmdir()
        self.expect_no_change("is not TYPE:ROWSxCOLUMNS", "--matrix", "q8_0:7x700")
        (self.home / "fake/CMakeCache.txt").write_text(
            f"CMAKE_HOME_DIRECTORY:INTERNAL={self.root}\n"
        )
        self.expect_no_change("a build without CUDA")
        self.install("--no-build")
        self.edit("mmvq.cu", "return;", "\nreturn;")
        self.expect_no_change("have been edited", "--remove")

    def test_takes_itself_out_unless_it_builds_is_right_and_wins(self):
        self.expect_no_change("cmake failed", cmake="exit 1")
        self.expect_no_change("took no call", timings=[])
        self.expect_no_change("No kernel was clearly faster", code=1, timings=[TIED])
        self.expect_no_change("too busy to time the kernels. Stop", timings=[WON, NOISY])
        for errors in ["1e-2\t0.01", "-nan\t0.01", "1e-5\t0.9"]:
            wrong = TIED.replace("1e-5\t0.01", errors)
            self.expect_no_change("WRONG", code=1, timings=[WON, wrong])

    def test_the_hook_takes_only_what_it_computes_and_has_won(self):
        self.assertIn("3.00x  noisy", self.install(timings=[WON, TIED, WON_IN_PLACE, NOISY]))
        build = self.home / "build"
        subprocess.run(["cmake", "-S", self.root, "-B", build], check=True)
        subprocess.run(["cmake", "--build", build], check=True)

        def taken(card, calls=""):
            result = subprocess.run(
                build / "ggml/src/ggml-cuda/ggml-cuda",
                env={"CARD": card, "AUTOKERNEL_CALLS": calls},
                capture_output=True,
                text=True,
                check=True,
            )
            outcomes = dict(line.split() for line in result.stdout.splitlines())
            self.assertNotIn("wrong", outcomes.values(), outcomes)
            right = {name for name in outcomes if outcomes[name] == "right"}
            possible = {name for name in outcomes if not name.startswith("never")}
            return right, possible, result.stderr

        right, possible, _ = taken(CARD, "all")
        self.assertEqual(right, possible)
        right, _, log = taken(CARD)
        self.assertEqual(right, {"plain", "silu_over_x", "trial"})
        self.assertNotIn("warning", log)
        self.assertEqual(taken(CARD, "none")[0], {"trial"})
        right, _, log = taken("Another card")
        self.assertEqual(right, {"trial"})
        self.assertEqual(log.count("--matrix q8_0:20x512"), 1, log)

        self.edit("common.cuh", "newer_limit{7};", "newer_limit{7};\n  int newest;")
        rebuilt = subprocess.run(
            ["cmake", "--build", build], capture_output=True, text=True, check=True
        )
        self.assertIn("llama.cpp has changed", rebuilt.stderr)
        self.assertEqual(taken(CARD, "all")[0], set())

        shutil.rmtree(self.backend / "autokernel")  # As `git clean` does.
        subprocess.run(["cmake", build], check=True)

    @unittest.skipUnless(shutil.which("nvcc"), "There is no nvcc.")
    def test_a_cards_library_gets_no_flags_that_clash_with_its_own(self):
        flags = "--target ggml-matvec --kernel naive --capability 86 --no-bench --out"
        subprocess.run([AUTOKERNEL, "export", *flags.split(), self.home / "sm86"], check=True)
        self.install("--no-build", script=self.home / "sm86/install.py")
        build = self.home / "build"
        options = ["-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", "-DCMAKE_BUILD_TYPE=Release"]
        subprocess.run(["cmake", "-S", self.root, "-B", build, *options], check=True)
        commands = json.loads((build / "compile_commands.json").read_text())
        (api,) = (entry for entry in commands if entry["file"].endswith("api.cu"))
        self.assertEqual(re.findall(r"-std=(\S+)", api["command"]), ["c++20"])
        dry_run = [*shlex.split(api["command"]), "--dryrun"]
        steps = subprocess.run(
            dry_run, cwd=api["directory"], capture_output=True, text=True, check=True
        )
        self.assertNotIn("redefinition", steps.stderr)


if __name__ == "__main__":
    AUTOKERNEL = os.path.abspath(sys.argv.pop(1))
    unittest.main()
