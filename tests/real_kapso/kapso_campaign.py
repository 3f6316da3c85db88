"""A real Kapso campaign, offline. Nothing is patched: only the coding agent is scripted."""

import json
import os
import shlex
import sys
from pathlib import Path

from kapso import Kapso

from four_candidates import CANDIDATES, COST


def evolve(folder, estimator, iterations=4):
    """Changes this process's folder and environment. Returns the campaign's nodes."""
    agent = [sys.executable, "-IS", str(Path(__file__).with_name("scripted_agent.py"))]
    (folder / "claude").write_text(f'#!/bin/sh\nexec {shlex.join(agent)} "$@"\n')
    (folder / "claude").chmod(0o755)
    auth = {"auth_mode": "api_key"}

    def role(name):
        return {"type": "claude_code", "model": name, "debug_model": name, "agent_specific": auth}

    params = {
        "idea_generation_model": "ideate",
        "implementation_model": "build",
        "ideation_gates": [],
        "implementation_gates": [],
        "web_search": False,
        "implementation_web": False,
        "cost": {**COST, "estimator": estimator},
        **auth,
    }
    mode = {
        "search_strategy": {"type": "generic", "params": params},
        "coding_agent": role("build"),
        "feedback_generator": role("judge"),
        "knowledge_search": {"type": "kg_llm_navigation", "enabled": False},
        "models": {"embedding": None},
        "inbox": {"enabled": False},
    }
    config = {
        "default_mode": "GENERIC",
        "preflight": {"enabled": False},
        "inference": {"default": {"cli": "claude_code", "model": "utility", **auth}},
        "modes": {"GENERIC": mode},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    os.environ.update(
        ANTHROPIC_API_KEY="placeholder",
        CANDIDATES=json.dumps(CANDIDATES),
        HOME=str(folder),
        PATH=f"{folder}{os.pathsep}{os.environ['PATH']}",
    )
    os.chdir(folder)
    Kapso(config_path=str(folder / "config.yaml")).evolve(
        goal="Maximize the score of the warehouse plan",
        output_path=str(folder / "campaign"),
        max_iterations=iterations,
    )
    checkpoint = json.loads((folder / "campaign/.kapso/run_state.json").read_text())
    return checkpoint["strategy_state"]["node_history"]
