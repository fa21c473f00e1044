"""PSL 2.4 at its defaults, from files to files: `python -m benchmarks.run_psl CONFIG OUTPUT [LOG_LEVEL]`."""

import sys

import pslpython.runtime


def main(config_path: str, output: str, log_level: str = "DEBUG") -> None:
    pslpython.runtime._init()
    from org.linqs.psl.runtime import Runtime, RuntimeConfig

    config = RuntimeConfig.fromFile(config_path)
    config.options.put("runtime.inference.output.results.dir", output)
    config.options.put("runtime.log.level", log_level)  # DEBUG adds the number of terms
    Runtime().run(config, False)


if __name__ == "__main__":
    main(*sys.argv[1:])
